package bench;

import bench.Locks.AsyncUnlock;
import bench.Worker.Job;
import bench.Worker.Report;
import java.io.IOException;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.function.IntFunction;

/** Very many holds, or very many waiters, left standing while the driver watches. */
final class Crowd {
    static Report hold(Job job, Locks locks) throws IOException {
        long before = liveHeapBytes();
        AsyncUnlock[] held = new AsyncUnlock[job.locks()];
        forEachLock(job, n -> locks.lockAsync(job.prefix() + n, 0).thenAccept(unlock -> held[n] = unlock));
        Worker.ready();
        long bytes = Math.max(0, liveHeapBytes() - before);
        forEachLock(job, n -> held[n].get());
        return new Report(job.locks(), 0, List.of(), bytes);
    }

    static Report await(Job job, Locks locks) throws IOException {
        CompletableFuture<Void> waiting = Tasks.start(job.tasks(),
                task -> locks.lockAsync(job.prefix() + 0, task).thenCompose(unlock -> unlock.get()));
        Worker.ready();
        waiting.join();
        return new Report(job.tasks(), 0, List.of(), 0);
    }

    private static void forEachLock(Job job, IntFunction<CompletionStage<?>> step) {
        int stride = job.tasks();
        Tasks.start(stride, task -> Tasks.loop(i -> task + i * stride < job.locks(), i -> step.apply(task + i * stride)))
                .join();
    }

    private static long liveHeapBytes() {
        System.gc();
        return Runtime.getRuntime().totalMemory() - Runtime.getRuntime().freeMemory();
    }
}
