package main

import (
	"context"
	"log"
	"math"
	"math/rand/v2"
	"time"

	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"
)

const lease = 30 * time.Second

type locker struct {
	lock  func(name string) (unlock func())
	close func()
}

func newLocker(j job) locker {
	switch j.Library {
	case "redsync":
		return newRedsync(j)
	case "rueidislock":
		return newRueidislock(j)
	}
	panic("this worker can't run " + j.Library)
}

func newRedsync(j job) locker {
	client := newClient(j.URL, j.Setting.Connections)
	mutexes := redsync.New(goredis.NewPool(client))
	options := []redsync.Option{redsync.WithExpiry(lease), redsync.WithTries(math.MaxInt)}
	if longest := time.Duration(j.Setting.RetryMs) * time.Millisecond; longest > 0 {
		options = append(options, redsync.WithRetryDelayFunc(func(int) time.Duration { return rand.N(longest) }))
	}
	lock := func(name string) func() {
		mutex := mutexes.NewMutex(name, options...)
		check(mutex.Lock())
		return func() {
			if released, err := mutex.Unlock(); !released {
				log.Fatalf("%s was not released: %v", name, err)
			}
		}
	}
	return locker{lock, func() { check(client.Close()) }}
}

func newRueidislock(j job) locker {
	locks, err := rueidislock.NewLocker(rueidislock.LockerOption{
		ClientOption: rueidis.MustParseURL(j.URL),
		// Its README advises these two for one server of version 7.
		KeyMajority:    1,
		NoLoopTracking: true,
		KeyValidity:    lease,
		// Also the time limit of an acquire, which under load can pass the default 20 ms.
		TryNextAfter: 5 * time.Second,
	})
	check(err)
	lock := func(name string) func() {
		_, unlock, err := locks.WithContext(context.Background(), name)
		check(err)
		return unlock
	}
	if j.Hot != nil {
		lock = func(name string) func() { return lockWithRecheck(locks, name) }
	}
	return locker{lock, locks.Close}
}

// A waiter in rueidislock can miss a release and sleep for ever, so this starts over each second.
func lockWithRecheck(locks rueidislock.Locker, name string) func() {
	for {
		ctx, giveUp := context.WithCancel(context.Background())
		timer := time.AfterFunc(time.Second, giveUp)
		_, unlock, err := locks.WithContext(ctx, name)
		if timer.Stop() {
			check(err)
			return unlock
		}
		if err == nil {
			unlock()
		}
	}
}

func newClient(url string, connections int) *redis.Client {
	options, err := redis.ParseURL(url)
	check(err)
	options.PoolSize = connections
	return redis.NewClient(options)
}
