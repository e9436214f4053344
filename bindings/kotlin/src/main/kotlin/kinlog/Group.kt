package kinlog

import kotlinx.coroutines.flow.Flow
import kotlinx.coroutines.flow.map
import kotlinx.coroutines.flow.transform
import kotlin.time.Duration
import kotlin.time.Duration.Companion.days

/** One group on one [Node]. Where a call concerns people, the id of any of a person's devices names that person. */
class Group internal constructor(private val ffi: FfiGroup) {
    /** The group's id. */
    val id: GroupId = ffi.id()

    // The roster

    /** Its name, and whether it is settled. */
    suspend fun status(): Status = call { ffi.status() }

    /** The present people, longest-standing first. */
    suspend fun people(): List<Person> = call { ffi.people() }

    /** The present devices, longest-standing first. */
    suspend fun members(): List<Member> = call { ffi.members() }

    /** Adds people by their ids or their cards. Only an admin may. */
    suspend fun add(vararg who: String, role: Role = Role.MEMBER): Added = call { ffi.add(who.toList(), role) }

    /** Raises people to a role, unless they have a higher one. Only an admin may. */
    suspend fun promote(vararg who: IdentityId, role: Role): Unit = call { ffi.promote(who.toList(), role) }

    /** Lowers people to a role, as long as one admin remains. Only an admin may. */
    suspend fun demote(vararg who: IdentityId, role: Role): Unit = call { ffi.demote(who.toList(), role) }

    /**
     * Excludes people with all their devices, and gives those who remain a new key. Only an admin may.
     *
     * @param syncFirst first sync with the other peers for at most this long.
     * @param keepMessages do not withdraw their messages that this node has not heard of.
     * @param keepInvitations leave open the invitations with several uses.
     * @param deferred write only the exclusion, and leave the new key to a watcher.
     */
    suspend fun exclude(
        vararg who: IdentityId,
        syncFirst: Duration? = null,
        keepMessages: Boolean = false,
        keepInvitations: Boolean = false,
        deferred: Boolean = false,
    ): Excluded = call {
        ffi.exclude(who.toList(), FfiExcludeOptions(syncFirst, keepMessages, keepInvitations, deferred))
    }

    /** As [exclude], for single devices, whose people stay. Only an admin may remove another person's. */
    suspend fun removeDevices(
        vararg who: IdentityId,
        syncFirst: Duration? = null,
        keepMessages: Boolean = false,
        keepInvitations: Boolean = false,
        deferred: Boolean = false,
    ): Excluded = call {
        ffi.removeDevices(who.toList(), FfiExcludeOptions(syncFirst, keepMessages, keepInvitations, deferred))
    }

    /** Leaves the group, with all of this person's devices. */
    suspend fun leave(): Unit = call { ffi.leave() }

    /** Gives the group another name, which is not secret. Only an admin may. */
    suspend fun rename(name: String): Unit = call { ffi.rename(name) }

    /** Makes a token for [Node.join]. Only an admin may. */
    suspend fun invite(role: Role = Role.MEMBER, uses: Int = 1, expires: Duration = 7.days): Token =
        call { ffi.invite(role, uses, expires) }

    /** The invitations to this group, ended ones too. */
    suspend fun invitations(): List<Invitation> = call { ffi.invitations() }

    // Messages

    /**
     * Encrypts a message for the present members, and returns its id.
     *
     * @param topic a name under which [messages] finds it without reading the others.
     * @param asAdmin mark it as an admin's. It is withdrawn if this person turns out not to have been one.
     * @param once of all calls with this key only the first publishes, so it is safe to try again.
     */
    suspend fun publish(
        body: ByteArray,
        topic: String? = null,
        asAdmin: Boolean = false,
        once: String? = null,
    ): MessageId = call { ffi.publish(body, topic, asAdmin, once) }

    /** The messages that show when it is collected and can be read, or only those of a topic. */
    fun messages(topic: String? = null, newestFirst: Boolean = false): Flow<Message> =
        pages(topic, newestFirst).transform { page -> page.messages.forEach { emit(it) } }

    /** As [messages], a page at a time. There is at least one page, which may be empty. */
    fun pages(topic: String? = null, newestFirst: Boolean = false): Flow<Page> =
        streamOf({ ffi.pages(topic, newestFirst) }, { it.ffiWait() }, { it.ffiTake() })

    /** One message, whether it shows or has been withdrawn. */
    suspend fun message(id: MessageId): Message = call { ffi.message(id) }

    /** One message, unless it is withdrawn, has ended, cannot be read or has not arrived. */
    suspend fun visibleMessage(id: MessageId): Message? = call { ffi.visibleMessage(id) }

    /** The other members and replicas that durably hold a message: at first, and after each change. */
    fun holders(id: MessageId): Flow<Set<IdentityId>> =
        streamOf({ ffi.holders(id) }, { it.ffiWait() }, { it.ffiTake() }).map { it.toSet() }

    /** Waits until enough other peers hold all that this node has written, however long that takes. */
    suspend fun confirmed() {
        call { ffi.confirmed(null) }
    }

    /** Has later messages expire after so long or, with `null`, last for good. Only an admin may. */
    suspend fun setRetention(retention: Duration?): Unit = call { ffi.setRetention(retention) }

    /** Has this node alone keep only the messages of so long a time or, with `null`, all. */
    suspend fun keep(limit: Duration?): Unit = call { ffi.keep(limit) }

    /** Erases messages for everyone, and returns how many had not gone already. Only an admin may erase others'. */
    suspend fun erase(vararg ids: MessageId): Long = call { ffi.erase(ids.toList()) }

    /** As [erase], for all of some people's messages that this node holds. */
    suspend fun eraseFrom(vararg who: IdentityId): Long = call { ffi.eraseFrom(who.toList()) }

    // Keys and replicas

    /** The key under which to encrypt data now. Each label has its own. Ask afresh for each write. */
    suspend fun writeKey(label: String): Key = call { ffi.writeKey(label) }

    /** The key that [writeKey] gave any member for this epoch and label. */
    suspend fun readKey(epoch: EpochId, label: String): Key = call { ffi.readKey(epoch, label) }

    /** Replaces this device's key and then the group's, so that secrets which were copied open nothing new. */
    suspend fun heal(): Unit = call { ffi.heal() }

    /** Does now what the watcher would do after its wait, and returns how many entries that wrote. */
    suspend fun repair(): Long = call { ffi.repair() }

    /** Names the replicas, and how many of them each member keeps a link to. Only an admin may. */
    suspend fun setReplicas(pool: List<Address>, copies: Int): Unit = call { ffi.setReplicas(pool, copies) }

    /** The replicas, with the health of each. */
    suspend fun replicas(): List<Replica> = call { ffi.replicas() }

    override fun toString(): String = "Group($id)"
}
