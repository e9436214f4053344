package kinlog

import kotlin.time.Duration

/** A person's devices, as one of them sees them. A change reaches all of the person's groups, with no admin. */
class Account internal constructor(private val ffi: FfiAccount) {
    /** The id by which groups know the person. */
    val id: IdentityId = ffi.id()

    /** This device's card, with which an admin adds the person. It is not secret. */
    suspend fun card(): Card = call { ffi.card() }

    /** The present devices, longest-standing first. */
    suspend fun devices(): List<Device> = call { ffi.devices() }

    /** Makes a token that links one device, within ten minutes, while this node runs and listens. */
    suspend fun invite(): DeviceLinkToken = call { ffi.invite() }

    /**
     * Removes devices from the account and from every group.
     *
     * @param phrase signs the removal, so that those devices cannot undo it.
     * @param syncFirst first sync with the other peers for at most this long, so that fewer messages are withdrawn.
     */
    suspend fun removeDevices(
        vararg who: IdentityId,
        phrase: Phrase? = null,
        syncFirst: Duration? = null,
    ): List<DeviceRemoval> = call { ffi.removeDevices(who.toList(), phrase, syncFirst) }

    /** Names replicas through which devices that are never online together hear of changes. */
    suspend fun setReplicas(pool: List<Address>, copies: Int): Unit = call { ffi.setReplicas(pool, copies) }

    /** Those replicas, with the health of each. */
    suspend fun replicas(): List<Replica> = call { ffi.replicas() }

    override fun toString(): String = "Account($id)"
}
