// Runs jobs for redsync and rueidislock. The protocol is described in ../protocol/src/lib.rs.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"runtime"
	"runtime/debug"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

type job struct {
	Library string
	Setting setting
	URL     string
	Prefix  string
	Tasks   int
	Millis  int
	Hot     *hotKey
}

type setting struct {
	Threads     int
	Connections int
	RetryMs     int `json:"retry_ms"`
}

type hotKey struct {
	Prefix        string
	InsideMicros  int `json:"inside_micros"`
	OutsideMicros int `json:"outside_micros"`
}

type turn struct {
	Asked    int64 `json:"asked"`
	Granted  int64 `json:"granted"`
	Finished int64 `json:"finished"`
}

type report struct {
	Cycles  int     `json:"cycles"`
	Seconds float64 `json:"seconds"`
	Turns   []turn  `json:"turns,omitempty"`
}

var input = bufio.NewScanner(os.Stdin)

func main() {
	// This heap is tiny, so by default it would be collected far more often than a service's.
	debug.SetGCPercent(800)
	for input.Scan() {
		var j job
		check(json.Unmarshal(input.Bytes(), &j))
		check(json.NewEncoder(os.Stdout).Encode(run(j)))
	}
}

func run(j job) report {
	runtime.SetDefaultGOMAXPROCS()
	runtime.GOMAXPROCS(j.Setting.Threads) // Zero changes nothing.
	locks := newLocker(j)
	defer locks.close()

	cycle := func(task int, _ *report) { locks.lock(j.Prefix + strconv.Itoa(task))() }
	// One cycle each opens the connections and loads the scripts.
	race(j.Tasks, 0, cycle)
	if j.Hot != nil {
		counter := newClient(j.URL, 0)
		defer counter.Close()
		check(counter.Ping(context.Background()).Err())
		cycle = func(_ int, r *report) { r.Turns = append(r.Turns, takeTurn(locks, counter, j.Hot)) }
	}
	fmt.Println("ready")
	input.Scan()
	return race(j.Tasks, j.Millis, cycle)
}

func race(tasks, millis int, cycle func(task int, r *report)) (total report) {
	start := time.Now()
	var running sync.WaitGroup
	var adding sync.Mutex
	for task := range tasks {
		running.Go(func() {
			var own report
			for own.Cycles == 0 || time.Since(start) < time.Duration(millis)*time.Millisecond {
				cycle(task, &own)
				own.Cycles++
			}
			adding.Lock()
			defer adding.Unlock()
			total.Cycles += own.Cycles
			total.Turns = append(total.Turns, own.Turns...)
		})
	}
	running.Wait()
	total.Seconds = time.Since(start).Seconds()
	return total
}

func takeTurn(locks locker, counter *redis.Client, hot *hotKey) (t turn) {
	t.Asked = time.Now().UnixMicro()
	unlock := locks.lock(hot.Prefix + "0")
	t.Granted = time.Now().UnixMicro()
	count, err := counter.Get(context.Background(), "counter").Int()
	check(err)
	time.Sleep(time.Duration(hot.InsideMicros) * time.Microsecond)
	check(counter.Set(context.Background(), "counter", count+1, 0).Err())
	t.Finished = time.Now().UnixMicro()
	unlock()
	time.Sleep(time.Duration(hot.OutsideMicros) * time.Microsecond)
	return t
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
