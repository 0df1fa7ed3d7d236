package interop;

import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.io.UncheckedIOException;
import java.net.Socket;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Arrays;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;

/** One Java thread. It reads a command on each line, and answers with a line. */
final class Session extends Thread {
    /** The thread that last asked for each lock name. */
    private static final Map<String, Thread> ASKERS = new ConcurrentHashMap<>();

    private final Peer peer;
    private final BufferedReader input;
    private final PrintStream output;
    private RedissonClient client;

    Session(Peer peer, Socket socket) throws IOException {
        this.peer = peer;
        socket.setTcpNoDelay(true);
        input = new BufferedReader(new InputStreamReader(socket.getInputStream(), StandardCharsets.UTF_8));
        output = new PrintStream(socket.getOutputStream());
    }

    @Override
    public void run() {
        for (String line; (line = readLine()) != null;) {
            try {
                output.println(answer(line.split(" ")));
            } catch (RuntimeException error) {
                output.println(error.toString().replace('\n', ' '));
            }
        }
    }

    private Object answer(String[] words) {
        String argument = words[1];
        return switch (words[0]) {
            case "connect" -> done(() -> client = peer.client(Long.parseLong(argument)));
            case "start-spring" -> done(() -> peer.orders(client));
            case "pay" -> done(() -> peer.orders(client).pay(Long.parseLong(argument), this::pauseInside));
            case "other-forms" -> done(() -> otherForms(peer.orders(client), Long.parseLong(argument)));
            case "is-asleep" -> isAsleep(ASKERS.get(argument));
            case "counts" -> counts(argument);
            case "set-nx" -> client.getBucket(argument).setIfAbsent("java", Duration.ofSeconds(30));
            case "delete" -> client.getBucket(argument).delete();
            default -> onLock(words[0], argument, lock(argument, words[2]), words);
        };
    }

    private Object onLock(String verb, String name, RLock lock, String[] words) {
        return switch (verb) {
            case "lock" -> done(() -> {
                ASKERS.put(name, this);
                lock.lock();
            });
            case "lease" -> done(() -> lock.lock(Long.parseLong(words[3]), TimeUnit.MILLISECONDS));
            case "try-lock" -> lock.tryLock();
            case "unlock" -> done(lock::unlock);
            case "force-unlock" -> lock.forceUnlock();
            case "is-locked" -> lock.isLocked();
            default -> throw new IllegalArgumentException("unknown command " + verb);
        };
    }

    private RLock lock(String name, String kind) {
        return switch (kind) {
            case "Exclusive" -> client.getLock(name);
            case "Fair" -> client.getFairLock(name);
            case "Read" -> client.getReadWriteLock(name).readLock();
            case "Write" -> client.getReadWriteLock(name).writeLock();
            default -> throw new IllegalArgumentException("unknown kind " + kind);
        };
    }

    /** Redisson shows only the caller's own count, so this adds up the hash's. */
    private int counts(String name) {
        return client.<String, String>getMap(name).readAllMap().entrySet().stream()
                .filter(field -> !field.getKey().equals("mode"))
                .mapToInt(field -> Integer.parseInt(field.getValue()))
                .sum();
    }

    /** A waiter that has made its tries parks on a semaphore, until a message or the holder's TTL. */
    private static boolean isAsleep(Thread thread) {
        return thread != null && Arrays.stream(thread.getStackTrace())
                .anyMatch(frame -> frame.getClassName().equals(Semaphore.class.getName()));
    }

    private void otherForms(Orders orders, long id) {
        orders.refund("acme", id, () -> orders.audit(() -> orders.ship(id, this::pauseInside)));
    }

    private void pauseInside() {
        output.println("inside");
        readLine();
    }

    private String readLine() {
        try {
            return input.readLine();
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    private static String done(Runnable action) {
        action.run();
        return "done";
    }
}
