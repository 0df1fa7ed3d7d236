package interop;

import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.redisson.Redisson;
import org.redisson.api.RedissonClient;
import org.redisson.client.codec.StringCodec;
import org.redisson.config.Config;

/**
 * A Java service for the Rust tests to drive. It takes a Redis URL and a loopback port to listen
 * on, and gives each connection a thread: see {@link Session}.
 */
public final class Peer {
    private final String url;
    private final Map<Long, RedissonClient> clients = new ConcurrentHashMap<>();
    private Orders orders;

    private Peer(String url) {
        this.url = url;
    }

    public static void main(String[] args) throws IOException {
        Peer peer = new Peer(args[0]);
        try (ServerSocket listener = new ServerSocket(Integer.parseInt(args[1]), 50, InetAddress.getByName("127.0.0.1"))) {
            System.out.println("listening");
            while (true) {
                new Session(peer, listener.accept()).start();
            }
        }
    }

    RedissonClient client(long watchdogMillis) {
        return clients.computeIfAbsent(watchdogMillis, this::connect);
    }

    synchronized Orders orders(RedissonClient client) {
        if (orders == null) {
            orders = Orders.inSpring(client);
        }
        return orders;
    }

    private RedissonClient connect(long watchdogMillis) {
        Config config = new Config().setCodec(StringCodec.INSTANCE).setLockWatchdogTimeout(watchdogMillis);
        if (url.startsWith("redis+cluster://")) {
            config.useClusterServers().addNodeAddress(url.replace("+cluster", "").split(",")[0]);
        } else {
            config.useSingleServer().setAddress(url);
        }
        return Redisson.create(config);
    }
}
