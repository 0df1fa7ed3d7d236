package bench;

import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.function.IntFunction;
import java.util.function.IntPredicate;
import java.util.stream.IntStream;

/** Concurrent tasks and loops over futures. */
final class Tasks {
    static CompletableFuture<Void> start(int count, IntFunction<CompletionStage<?>> task) {
        return CompletableFuture.allOf(IntStream.range(0, count)
                .mapToObj(number -> task.apply(number).toCompletableFuture())
                .toArray(CompletableFuture[]::new));
    }

    /** {@code for (int i = 0; goOn(i); i++) step(i)}, with each step awaited. */
    static CompletionStage<Void> loop(IntPredicate goOn, IntFunction<CompletionStage<?>> step) {
        CompletableFuture<Void> done = new CompletableFuture<>();
        loopFrom(0, goOn, step, done);
        return done;
    }

    private static void loopFrom(int i, IntPredicate goOn, IntFunction<CompletionStage<?>> step,
            CompletableFuture<Void> done) {
        if (!goOn.test(i)) {
            done.complete(null);
            return;
        }
        step.apply(i).thenRun(() -> loopFrom(i + 1, goOn, step, done)).exceptionally(error -> {
            done.completeExceptionally(error);
            return null;
        });
    }
}
