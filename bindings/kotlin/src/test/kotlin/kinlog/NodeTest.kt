package kinlog

import kotlinx.coroutines.CoroutineScope
import kotlinx.coroutines.CoroutineStart
import kotlinx.coroutines.Dispatchers
import kotlinx.coroutines.async
import kotlinx.coroutines.cancelAndJoin
import kotlinx.coroutines.flow.first
import kotlinx.coroutines.flow.map
import kotlinx.coroutines.flow.produceIn
import kotlinx.coroutines.flow.toList
import kotlinx.coroutines.launch
import kotlinx.coroutines.runBlocking
import kotlinx.coroutines.withContext
import kotlinx.coroutines.withTimeout
import kotlinx.coroutines.withTimeoutOrNull
import org.junit.Rule
import org.junit.rules.TemporaryFolder
import java.io.File
import kotlin.test.Test
import kotlin.test.assertContains
import kotlin.test.assertContentEquals
import kotlin.test.assertEquals
import kotlin.test.assertFailsWith
import kotlin.test.assertNotEquals
import kotlin.test.assertNotNull
import kotlin.test.assertNull
import kotlin.test.assertTrue
import kotlin.time.Duration.Companion.days
import kotlin.time.Duration.Companion.milliseconds
import kotlin.time.Duration.Companion.minutes

class NodeTest {
    @get:Rule
    val folder = TemporaryFolder()

    private val nodes = mutableListOf<Node>()

    /** Runs a test, and closes its devices. The timeout only turns a hang into a failure. */
    private fun story(block: suspend CoroutineScope.() -> Unit) = runBlocking {
        try {
            withTimeout(5.minutes, block)
        } finally {
            nodes.forEach { it.close() }
        }
    }

    private suspend fun device(watcher: Boolean = true, replicaFor: Set<IdentityId> = emptySet()): Node = Node.open(
        folder.newFolder(),
        listen = "127.0.0.1:0",
        discovery = false,
        replicaFor = replicaFor,
        watcher = watcher,
        watcherTimeout = 50.milliseconds,
    ).also(nodes::add)

    private suspend fun Group.texts(topic: String? = null, newestFirst: Boolean = false) =
        messages(topic, newestFirst).map { it.body.decodeToString() }.toList()

    private suspend fun manual(directory: File, identity: Identity): String {
        Node.open(directory, identity = identity).use { node ->
            val group = node.createGroup("book club", retention = 30.days)
            group.publish("hello".encodeToByteArray(), topic = "chat")
            val event = node.events(consumer = "app").first { it.kind is EventKind.NewMessage }
            node.ack("app", event.cursor)
            return group.messages(topic = "chat").first().body.decodeToString()
        }
    }

    @Test
    fun `the manual's program leaves a folder that only its identity opens`() = story {
        val identity = Identity.generate()
        assertEquals("hello", manual(folder.root, identity))
        assertFailsWith<KinlogException.BadIdentity> { Node.open(folder.root) }
        Node.open(folder.root, Identity.fromSeed(identity.exposeSeed())).use { node ->
            assertEquals(30.days, node.groups().single().status().retention)
            assertFailsWith<KinlogException.Locked> { Node.open(folder.root, identity) }
        }
    }

    @Test
    fun `a member finishes an abandoned exclusion`() = story {
        val (ann, bob) = device(watcher = false) to device()
        val dave = Identity.generate().id()
        val club = ann.createGroup("club")
        club.add(dave)
        val bobs = bob.join(Token.parse(club.invite().expose()))
        val old = bobs.writeKey("photos")
        assertContentEquals(old.expose(), club.readKey(old.epoch(), "photos").expose())
        val start = bobs.pages().first().cursor

        assertEquals(listOf(dave), club.exclude(dave, deferred = true).members)
        club.confirmed()
        ann.close()
        val settled = bob.events(after = start, types = setOf(EventType.SETTLED)).first().kind
        assertEquals(EventKind.Settled(bobs.writeKey("photos").epoch()), settled)
        assertNotEquals(old.epoch(), bobs.status().epoch)
        assertEquals(listOf(ann.id, bob.id), bobs.members().map { it.id })
    }

    @Test
    fun `messages come by topic, are erased, and reach a replica`() = story {
        val ann = device()
        val replica = device(replicaFor = setOf(ann.id))
        val club = ann.createGroup("club")
        club.setReplicas(replica.addresses, copies = 1)
        val one = club.publish("one".encodeToByteArray(), topic = "pin", asAdmin = true, once = "key")
        assertEquals(one, club.publish("one".encodeToByteArray(), once = "key"))
        club.publish("two".encodeToByteArray())
        assertEquals(listOf("two", "one"), club.texts(newestFirst = true))
        assertEquals(listOf("one"), club.texts("pin"))
        assertEquals(club.message(one), club.messages().first())
        assertTrue(club.message(one).asAdmin)
        assertEquals(setOf(replica.id), club.holders(one).first { it.isNotEmpty() })
        assertEquals(1, club.erase(one))
        assertNull(club.visibleMessage(one))
        assertEquals(listOf("two"), club.texts())
        assertEquals(emptyList(), ann.faults())
    }

    @Test
    fun `a device is linked and removed, and the phrase recovers the account`() = story {
        val (laptop, phone, bob) = List(3) { device() }
        val phrase = Phrase.generate()
        val account = laptop.createAccount(phrase)
        val club = laptop.createGroup("club")
        assertEquals(account.id, phone.joinAccount(account.invite()).id)
        assertEquals(listOf(laptop.id, phone.id), account.devices().map { it.id })
        val removal = account.removeDevices(phone.id, phrase = phrase).single()
        assertEquals(DeviceRemoval(club.id, null, listOf(phone.id), true, emptyList()), removal)

        bob.join(club.invite(role = Role.READER))
        laptop.close()
        val new = device()
        assertEquals(listOf(laptop.id), new.recover(phrase, bob.addresses).groups.single().removed)
        assertEquals(Role.ADMIN, new.group(club.id).status().role)
    }

    @Test
    fun `changes announce an offer, and end when the node closes`() = story {
        val (ann, bob) = List(2) { device() }
        val changes = bob.changes().produceIn(this)
        assertEquals(Change.Missed, changes.receive())
        val club = ann.createGroup("club")
        club.add(bob.id)
        ann.connect(bob.addresses.single())
        while (changes.receive() != Change.Offered(club.id)) continue
        assertEquals(club.id, assertNotNull(bob.accept(bob.offers().single().group)).id)
        assertEquals(Role.MEMBER, bob.joined(club.id).status().role)
        bob.close()
        while (changes.receiveCatching().isSuccess) continue
        assertFailsWith<KinlogException.Closed> { bob.groups() }
    }

    @Test
    fun `a cancelled collection loses no event`() = story {
        val ann = device()
        val club = ann.createGroup("club")
        val events = ann.events(consumer = "app", types = setOf(EventType.NEW_MESSAGE))
        assertNull(withTimeoutOrNull(20.milliseconds) { events.first() })
        repeat(30) {
            val publishing = async { club.publish(byteArrayOf()) }
            val impatient = launch { events.collect {} }
            val id = publishing.await()
            impatient.cancelAndJoin()
            val event = events.first()
            assertEquals(id, (event.kind as EventKind.NewMessage).message.id)
            ann.ack("app", event.cursor)
        }
    }

    @Test
    fun `a cancelled open frees the folder`() = story {
        launch(start = CoroutineStart.UNDISPATCHED) { Node.open(folder.root) }.cancelAndJoin()
        Node.open(folder.root).use { assertEquals(emptyList(), it.groups()) }
    }

    @Test
    fun `errors are typed, and secrets are not shown`() = story {
        val (ann, bob) = List(2) { device() }
        val club = ann.createGroup("club")
        val token = club.invite()
        val error = assertFailsWith<KinlogException.NotAdmin> { bob.join(token).rename("mine") }
        assertContains(error.message.orEmpty(), "only an admin")
        assertFailsWith<KinlogException.InvalidArgument> { ann.group("club") }
        assertFailsWith<KinlogException.InvalidArgument> { Phrase.parse("not a phrase") }
        val phrase = Phrase.generate()
        val link = ann.createAccount(phrase).invite()
        for (secret in listOf(token, link, phrase, Identity.generate(), club.writeKey("photos"))) {
            assertTrue(Regex("""kinlog\.\w+@\p{XDigit}{1,8}""").matches("$secret"))
        }
    }

    @Test
    fun `a caller with no dispatcher does not take over a thread of the node's`() = story {
        val ann = device()
        withContext(Dispatchers.Unconfined) {
            ann.createGroup("club")
            assertContains(Thread.currentThread().name, "DefaultDispatcher")
        }
    }
}
