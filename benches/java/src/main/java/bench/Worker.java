package bench;

import com.google.gson.FieldNamingPolicy;
import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.util.List;

/** Runs jobs for Redisson. The protocol is described in protocol/src/lib.rs. */
public final class Worker {
    record Job(Setting setting, String url, String replicaUrl, String prefix, String kind, int tasks,
            String work, long millis, HotKey hot, int locks) {}

    record Setting(Integer threads, Integer connections, boolean blocking) {}

    record HotKey(String prefix, long insideMicros, long outsideMicros) {}

    record Turn(long asked, long granted, long finished) {}

    record Report(long cycles, double seconds, List<Turn> turns, long bytes) {}

    private static final BufferedReader INPUT = new BufferedReader(new InputStreamReader(System.in));

    public static void main(String[] args) throws Exception {
        // Redisson's threads would keep a failed worker alive.
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            System.exit(1);
        });
        Gson json = new GsonBuilder().setFieldNamingPolicy(FieldNamingPolicy.LOWER_CASE_WITH_UNDERSCORES).create();
        for (String line; (line = INPUT.readLine()) != null;) {
            System.out.println(json.toJson(run(json.fromJson(line, Job.class))));
        }
        System.exit(0);
    }

    private static Report run(Job job) throws Exception {
        Locks locks = new Locks(job);
        return switch (job.work()) {
            case "cycle" -> new Cycle(job, locks).run();
            case "hold" -> Crowd.hold(job, locks);
            case "wait" -> Crowd.await(job, locks);
            default -> throw new IllegalArgumentException("this worker can't " + job.work());
        };
    }

    /** Says that the job is set up, and waits for the driver's word. */
    static void ready() throws IOException {
        System.out.println("ready");
        INPUT.readLine();
    }
}
