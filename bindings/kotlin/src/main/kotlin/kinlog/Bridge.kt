package kinlog

import kotlinx.coroutines.Dispatchers
import kotlinx.coroutines.flow.Flow
import kotlinx.coroutines.flow.flow
import kotlinx.coroutines.withContext

/** Without a dispatcher, the caller would go on running on the thread of kinlog's that woke it. */
internal suspend fun <T> call(block: suspend () -> T): T = withContext(Dispatchers.IO) { block() }

/** A cold flow, each collection of which opens a stream of its own, and releases it. */
internal fun <S : Disposable, T : Any> streamOf(
    open: suspend () -> S,
    wait: suspend (S) -> Boolean,
    take: (S) -> T?,
): Flow<T> = flow {
    call(open).use { stream ->
        while (call { wait(stream) }) {
            take(stream)?.let { emit(it) }
        }
    }
}
