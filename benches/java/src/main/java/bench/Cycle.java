package bench;

import bench.Worker.HotKey;
import bench.Worker.Job;
import bench.Worker.Report;
import bench.Worker.Turn;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.LongAdder;
import java.util.concurrent.locks.LockSupport;
import java.util.function.IntPredicate;
import org.redisson.api.RBucket;

/** Locking and unlocking in a loop. */
final class Cycle {
    private static final ExecutorService THREADS = Executors.newCachedThreadPool();

    private final Job job;
    private final Locks locks;
    private final RBucket<String> counter;
    private final Queue<Turn> turns = new ConcurrentLinkedQueue<>();
    private final LongAdder cycles = new LongAdder();

    Cycle(Job job, Locks locks) {
        this.job = job;
        this.locks = locks;
        counter = locks.client.getBucket("counter");
    }

    Report run() throws Exception {
        // One cycle each starts the threads, opens the connections and loads the scripts.
        race(0, null);
        Worker.ready();
        return race(job.millis(), job.hot());
    }

    private Report race(long millis, HotKey hot) {
        long start = System.nanoTime();
        IntPredicate goOn = done -> done == 0 || System.nanoTime() - start < millis * 1_000_000;
        Tasks.start(job.tasks(), task -> job.setting().blocking()
                ? CompletableFuture.runAsync(() -> loop(task, hot, goOn), THREADS)
                : Tasks.loop(goOn, done -> cycleAsync(task, hot).thenRun(cycles::increment))).join();
        return new Report(cycles.sumThenReset(), (System.nanoTime() - start) / 1e9, List.copyOf(turns), 0);
    }

    private void loop(int task, HotKey hot, IntPredicate goOn) {
        try {
            for (int done = 0; goOn.test(done); done++) {
                cycle(task, hot);
                cycles.increment();
            }
        } catch (InterruptedException error) {
            throw new IllegalStateException(error);
        }
    }

    private void cycle(int task, HotKey hot) throws InterruptedException {
        if (hot == null) {
            locks.lock(job.prefix() + task).run();
            return;
        }
        long asked = now();
        Runnable unlock = locks.lock(hot.prefix() + 0);
        long granted = now();
        String count = counter.get();
        pause(hot.insideMicros());
        counter.set(plusOne(count));
        turns.add(new Turn(asked, granted, now()));
        unlock.run();
        pause(hot.outsideMicros());
    }

    private CompletionStage<?> cycleAsync(int task, HotKey hot) {
        if (hot == null) {
            return locks.lockAsync(job.prefix() + task, task).thenCompose(unlock -> unlock.get());
        }
        long asked = now();
        return locks.lockAsync(hot.prefix() + 0, task).thenCompose(unlock -> {
            long granted = now();
            return counter.getAsync()
                    .thenCompose(count -> after(hot.insideMicros(), count))
                    .thenCompose(count -> counter.setAsync(plusOne(count)))
                    .thenRun(() -> turns.add(new Turn(asked, granted, now())))
                    .thenCompose(counted -> unlock.get());
        }).thenCompose(unlocked -> after(hot.outsideMicros(), unlocked));
    }

    /** {@code Thread.sleep} rounds to the millisecond, and parking may end early. */
    private static void pause(long micros) {
        long end = System.nanoTime() + micros * 1000;
        for (long left = micros * 1000; left > 0; left = end - System.nanoTime()) {
            LockSupport.parkNanos(left);
        }
    }

    private static <T> CompletionStage<T> after(long micros, T value) {
        return micros == 0
                ? CompletableFuture.completedFuture(value)
                : new CompletableFuture<T>().completeOnTimeout(value, micros, TimeUnit.MICROSECONDS);
    }

    private static String plusOne(String count) {
        return Long.toString(Long.parseLong(count) + 1);
    }

    private static long now() {
        return ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
    }
}
