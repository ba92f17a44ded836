//go:build live

package main

import (
	"fmt"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

const (
	measureFor = 3 * time.Second
	dialers    = 4
)

// pull leaves out the first second, in which a limit's burst is spent.
func pull(target string) {
	reply, err := http.Get(target) //nolint:gosec,noctx // the test names the target
	check(err)
	defer reply.Body.Close()
	read := func(d time.Duration) (total int64) {
		for end := time.Now().Add(d); time.Now().Before(end); {
			n, err := io.CopyN(io.Discard, reply.Body, 1<<15)
			check(err)
			total += n
		}
		return total
	}
	read(time.Second)
	fmt.Println(float64(read(measureFor)) / measureFor.Seconds())
}

func dial(target string) {
	var made atomic.Int64
	var running sync.WaitGroup
	end := time.Now().Add(measureFor)
	for range dialers {
		running.Go(func() {
			for time.Now().Before(end) {
				_, err := get(target)
				check(err)
				made.Add(1)
			}
		})
	}
	running.Wait()
	fmt.Println(float64(made.Load()) / measureFor.Seconds())
}
