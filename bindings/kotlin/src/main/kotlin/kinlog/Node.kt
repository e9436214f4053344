package kinlog

import kotlinx.coroutines.NonCancellable
import kotlinx.coroutines.currentCoroutineContext
import kotlinx.coroutines.ensureActive
import kotlinx.coroutines.flow.Flow
import kotlinx.coroutines.flow.emitAll
import kotlinx.coroutines.flow.flow
import kotlinx.coroutines.isActive
import kotlinx.coroutines.withContext
import java.io.File
import kotlin.time.Duration

/**
 * One device's identity, with the folder that keeps its groups.
 *
 * Calls are safe on any dispatcher, and fail with a [KinlogException]. Whatever a call wrote is durable when it
 * returns, and a call that is cancelled either does not start or runs to its end.
 */
class Node private constructor(private val ffi: FfiNode) {
    /** The id by which others add this device. */
    val id: IdentityId = ffi.id()

    /** Where others can reach this node, each as `ID@HOST:PORT`. */
    val addresses: List<Address> get() = ffi.addresses()

    /** Lets the calls already made finish, ends the flows, and frees the folder, even if the caller is cancelled. */
    suspend fun close(): Unit = withContext(NonCancellable) { call { ffi.closeNode() } }

    /** Runs [block], and then closes the node. */
    suspend inline fun <R> use(block: (Node) -> R): R = try {
        block(this)
    } finally {
        close()
    }

    /** What keeps the node from doing its job. A node that is well has none. */
    suspend fun faults(): List<Fault> = call { ffi.faults() }

    /**
     * Gives up on entries that the log has lost and no peer has, and returns the groups concerned. If one was an
     * exclusion, the excluded is a member again here.
     */
    suspend fun acceptLoss(): List<GroupId> = call { ffi.acceptLoss() }

    /** Frees the room of messages that have expired or been erased, as the watcher does in time. */
    suspend fun compact(): Unit = call { ffi.compact() }

    // Groups

    /**
     * Founds a group, with this person as its admin. The name is not secret.
     *
     * @param shareHistory whether newcomers can read what came before them. This cannot be changed later.
     * @param retention messages expire after so long.
     */
    suspend fun createGroup(name: String, shareHistory: Boolean = true, retention: Duration? = null): Group =
        call { Group(ffi.createGroup(name, shareHistory, retention)) }

    /** A group that this node holds. */
    suspend fun group(id: GroupId): Group = call { Group(ffi.group(id)) }

    /** Every group that this node holds, whether or not it is still a member, by name. */
    suspend fun groups(): List<Group> = call { ffi.groups().map(::Group) }

    /** Joins through the peers that a token names, or through any of [peers]. */
    suspend fun join(token: Token, peers: List<Address> = emptyList()): Group = call { Group(ffi.join(token, peers)) }

    /** Waits until this device is a member of a group, as after [KinlogException.JoinPending], however long. */
    suspend fun joined(group: GroupId): Group = call { Group(checkNotNull(ffi.joined(group, null))) }

    /** Withdraws an invitation. Those whom it has admitted stay. */
    suspend fun revokeInvitation(id: InvitationId): Unit = call { ffi.revokeInvitation(id) }

    /** The groups to which peers have added this device, and that it has not answered. */
    suspend fun offers(): List<Offer> = call { ffi.offers() }

    /** Joins an offered group. If no peer can be reached now it returns `null`, and the node joins later. */
    suspend fun accept(group: GroupId): Group? = call { ffi.accept(group)?.let(::Group) }

    /** Takes a group off the offers, and tells nobody. */
    suspend fun decline(group: GroupId): Unit = call { ffi.decline(group) }

    /** Erases all that this node holds of a group that it is out of. */
    suspend fun forget(group: GroupId): Unit = call { ffi.forget(group) }

    // The account

    /** The account that this device belongs to, or has been removed from. */
    suspend fun account(): Account? = call { ffi.account()?.let(::Account) }

    /** Makes this device the first of an account. Have the person write the phrase down first: it is not stored. */
    suspend fun createAccount(phrase: Phrase): Account = call { Account(ffi.createAccount(phrase)) }

    /** Links this device to an account, and fetches its groups. Take a token only from a device of the same person. */
    suspend fun joinAccount(token: DeviceLinkToken): Account = call { Account(ffi.joinAccount(token)) }

    /** Replaces all of an account's devices with this one, in each group that one of the peers holds. */
    suspend fun recover(phrase: Phrase, peers: List<Address>): Recovered = call { ffi.recover(phrase, peers) }

    // The network

    /** Keeps a link to a peer from now on, also after a restart. It does not wait for the peer. */
    suspend fun connect(address: Address): Unit = call { ffi.connect(address) }

    /** Ends the link to a peer, and forgets the addresses that were given for it. */
    suspend fun disconnect(peer: IdentityId): Unit = call { ffi.disconnect(peer) }

    /** Exchanges entries with a peer once, and returns how many this node took. */
    suspend fun sync(address: Address): Long = call { ffi.sync(address) }

    /** Tells the node that the device has moved to another network, or has woken up. */
    suspend fun networkChanged(): Unit = call { ffi.networkChanged() }

    /** Every peer that is linked, or being dialled. */
    suspend fun connections(): List<Connection> = call { ffi.connections() }

    // Events

    /**
     * What has happened in this node's groups, and then what happens, until the node is closed.
     *
     * The flow is cold, and events are stored, so cancelling a collection loses none: the next one starts from the
     * beginning, the cursor or the consumer's last [ack].
     *
     * @param consumer resume after this consumer's last [ack], and store the consumer if it is new.
     * @param after start after this cursor, whatever the consumer has acked.
     * @param fromNow skip what came before the collection, unless the consumer is stored already or there is a cursor.
     * @param groups only the events of these groups, if there are any.
     * @param types only the events of these types, if there are any.
     */
    fun events(
        consumer: String? = null,
        after: Cursor? = null,
        fromNow: Boolean = false,
        groups: Set<GroupId> = emptySet(),
        types: Set<EventType> = emptySet(),
    ): Flow<Event> {
        val options = FfiEventOptions(consumer, after, fromNow, groups.toList(), types.toList())
        return streamOf({ ffi.events(options) }, { it.ffiWait() }, { it.ffiTake() })
    }

    /** Records, durably, that a consumer has dealt with every event up to a cursor. */
    suspend fun ack(consumer: String, cursor: Cursor): Unit = call { ffi.ack(consumer, cursor) }

    /** Forgets a consumer. */
    suspend fun removeConsumer(consumer: String): Unit = call { ffi.removeConsumer(consumer) }

    /**
     * The changes in connections, presence, offers and keys, until the node is closed.
     *
     * Changes are not stored, so each collection starts with [Change.Missed]. Query then, and none falls in between.
     */
    fun changes(): Flow<Change> = flow {
        call { ffi.changes() }.use { stream ->
            emit(Change.Missed)
            emitAll(streamOf({ stream }, { it.ffiWait() }, { it.ffiTake() }))
        }
    }

    override fun toString(): String = "Node($id)"

    companion object {
        /**
         * Opens a folder, and makes it on first use. Only one node can have it open.
         *
         * @param identity the device's secret key, from a keystore. Without one, the folder keeps its own.
         * @param listen the `HOST:PORT` at which to accept peers. Port 0 picks a free one.
         * @param advertise each `HOST:PORT` at which others can reach this node, if not where it listens.
         * @param discovery share addresses with the other members, and dial a few of them.
         * @param autoDial dial remembered addresses and replicas.
         * @param lowPower spare a battery, with fewer heartbeats and retries.
         * @param acceptFrom the devices whose groups are joined without asking.
         * @param replicaFor the devices whose groups this node stores and forwards, without keys.
         * @param groupQuota the most bytes of messages to keep of any one group.
         * @param confirmAfter how many other peers must hold an own message for it to be confirmed.
         * @param receipts tell authors, through replicas, that this device holds their messages.
         * @param watcher finish the work that others have abandoned.
         * @param watcherTimeout the watcher waits from one to six times this. It is 5 s by default.
         */
        suspend fun open(
            directory: File,
            identity: Identity? = null,
            listen: String? = null,
            advertise: List<String> = emptyList(),
            discovery: Boolean = true,
            autoDial: Boolean = true,
            lowPower: Boolean = false,
            acceptFrom: Set<IdentityId> = emptySet(),
            replicaFor: Set<IdentityId> = emptySet(),
            groupQuota: Long? = null,
            confirmAfter: Int = 1,
            receipts: Boolean = false,
            watcher: Boolean = true,
            watcherTimeout: Duration? = null,
        ): Node {
            val options = FfiNodeOptions(
                identity = identity,
                listen = listen,
                advertise = advertise,
                discovery = discovery,
                autoDial = autoDial,
                lowPower = lowPower,
                acceptFrom = acceptFrom.toList(),
                replicaFor = replicaFor.toList(),
                groupQuota = groupQuota,
                confirmAfter = confirmAfter,
                receipts = receipts,
                watcher = watcher,
                watcherTimeout = watcherTimeout,
            )
            val node = withContext(NonCancellable) { call { Node(ffiOpen(directory.path, options)) } }
            val context = currentCoroutineContext()
            if (!context.isActive) {
                // Nobody else could close this node, and it would keep the folder locked.
                node.close()
                context.ensureActive()
            }
            return node
        }
    }
}
