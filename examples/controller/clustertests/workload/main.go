//go:build live

// Workload is the program that the pods of the cluster tests run.
//
//	workload serve        answer HTTP and UDP on port 8080 with the pod's name
//	workload get TARGET   print one answer
//	workload call TARGET  ask again and again, and print a line for each result
//	workload hold TARGET  the same over one connection, which is never made again
//	workload pull TARGET  print the bytes a second that an answer brings
//	workload dial TARGET  print the connections a second that can be made
//
// A server answers /from with its caller's address, and /bulk without end.
// A target is http://HOST:PORT, https://HOST/PATH for the Kubernetes API, or udp://HOST:PORT.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"
)

const (
	port = ":8080"
	// timeout allows for a busy lab. TCP would also resend within it, so a test
	// that is to notice a short cut must use UDP.
	timeout   = 10 * time.Second
	callPause = 100 * time.Millisecond
	// drainTime is how long a stopping server must go without a call, so that every node has taken it out of its Service.
	drainTime = 5 * time.Second
)

func main() {
	switch args := os.Args[1:]; {
	case len(args) == 1 && args[0] == "serve":
		serve()
	case len(args) == 2 && args[0] == "get":
		answer, err := get(args[1])
		check(err)
		fmt.Println(answer)
	case len(args) == 2 && args[0] == "call":
		call(args[1])
	case len(args) == 2 && args[0] == "hold":
		hold(args[1])
	case len(args) == 2 && args[0] == "pull":
		pull(args[1])
	case len(args) == 2 && args[0] == "dial":
		dial(args[1])
	default:
		log.Fatal("usage: workload serve | get|call|hold|pull|dial TARGET")
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func serve() {
	name, err := os.Hostname()
	check(err)
	stopping, _ := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	called := make(chan struct{}, 1)
	note := func() {
		select {
		case called <- struct{}{}:
		default:
		}
	}

	packets, err := new(net.ListenConfig).ListenPacket(stopping, "udp", port)
	check(err)
	go func() {
		for {
			_, from, err := packets.ReadFrom(make([]byte, 1))
			check(err)
			note()
			_, _ = packets.WriteTo([]byte(name), from)
		}
	}()
	http.HandleFunc("/ready", func(http.ResponseWriter, *http.Request) {})
	http.HandleFunc("/from", func(w http.ResponseWriter, r *http.Request) {
		host, _, _ := net.SplitHostPort(r.RemoteAddr)
		_, _ = io.WriteString(w, host) //nolint:gosec // an address
	})
	http.HandleFunc("/bulk", func(w http.ResponseWriter, _ *http.Request) {
		for block, err := make([]byte, 1<<16), error(nil); err == nil; {
			_, err = w.Write(block)
		}
	})
	http.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		note()
		fmt.Fprint(w, name)
	})
	go func() { check((&http.Server{Addr: port, ReadHeaderTimeout: timeout}).ListenAndServe()) }()

	<-stopping.Done()
	for {
		select {
		case <-called:
		case <-time.After(drainTime):
			return
		}
	}
}

func call(target string) {
	for ; ; time.Sleep(callPause) {
		if answer, err := get(target); err != nil {
			fmt.Println("lost", time.Now().Format(time.TimeOnly), err)
		} else {
			fmt.Println("answer", answer)
		}
	}
}

// get makes a new connection unless one is held, and never tries twice.
func get(target string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	if address, ok := strings.CutPrefix(target, "udp://"); ok {
		return getUDP(ctx, address)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target, nil) //nolint:gosec // the test names the target
	if err != nil {
		return "", err
	}
	request.Close = true
	reply, err := http.DefaultClient.Do(request) //nolint:gosec // as above
	if err != nil {
		return "", err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(reply.Body)
	if reply.StatusCode != http.StatusOK {
		err = errors.New(reply.Status)
	}
	return string(body), err
}

// nextUDPSource counts up from a port that the kernel picks. A random port may repeat while conntrack
// remembers it, and kube-proxy then sends the call to the same replica, even one that has just stopped.
var nextUDPSource net.UDPAddr

func getUDP(ctx context.Context, address string) (string, error) {
	conn, err := (&net.Dialer{LocalAddr: &nextUDPSource}).DialContext(ctx, "udp", address)
	if err != nil {
		nextUDPSource.Port = 0
		return "", err
	}
	defer conn.Close()
	nextUDPSource.Port = (conn.LocalAddr().(*net.UDPAddr).Port + 1) % (1 << 16)
	deadline, _ := ctx.Deadline()
	_, err = conn.Write([]byte("?"))
	if err := errors.Join(err, conn.SetDeadline(deadline)); err != nil {
		return "", err
	}
	answer := make([]byte, 256)
	n, err := conn.Read(answer)
	return string(answer[:n]), err
}
