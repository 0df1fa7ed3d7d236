package interop;

import com.baomidou.lock.annotation.Lock4j;
import org.redisson.api.RedissonClient;
import org.springframework.boot.Banner;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.builder.SpringApplicationBuilder;

/** A Spring bean with methods that lock4j locks, set up by lock4j's own starter. */
public class Orders {
    @EnableAutoConfiguration
    static class Application {}

    @Lock4j(name = "order", keys = "#id")
    public void pay(long id, Runnable work) {
        work.run();
    }

    @Lock4j(name = "order", keys = {"#tenant", "#id"})
    public void refund(String tenant, long id, Runnable work) {
        work.run();
    }

    @Lock4j(name = "order")
    public void audit(Runnable work) {
        work.run();
    }

    @Lock4j(keys = "#id")
    public void ship(long id, Runnable work) {
        work.run();
    }

    static Orders inSpring(RedissonClient client) {
        // Spring Boot's own logging would write on the output that the tests read.
        System.setProperty("org.springframework.boot.logging.LoggingSystem", "none");
        return new SpringApplicationBuilder(Application.class, Orders.class)
                .bannerMode(Banner.Mode.OFF)
                .initializers(context -> context.getBeanFactory().registerSingleton("redisson", client))
                .run()
                .getBean(Orders.class);
    }
}
