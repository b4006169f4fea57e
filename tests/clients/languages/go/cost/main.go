// Cost prints the CPU microseconds per event of the bare stub and of each helper, as JSON.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"iter"
	"log"
	"os"
	"runtime"
	"strconv"
	"syscall"
	"time"

	"golemd"
	pb "golemd/gen/golemd/v1"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func cpu() time.Duration {
	var usage syscall.Rusage
	check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func drain(events iter.Seq2[*pb.StreamEvent, error]) (count int) {
	for _, err := range events {
		check(err)
		count++
	}
	return count
}

func main() {
	ctx := context.Background()
	client, err := golemd.Dial(os.Args[1])
	check(err)
	rounds, err := strconv.Atoi(os.Args[2])
	check(err)
	request := &pb.ChatRequest{Message: "go"}
	readers := map[string]func() int{
		"bare stub": func() (count int) {
			stream, err := client.Assistant.Chat(ctx, request)
			check(err)
			for ; ; count++ {
				if _, err = stream.Recv(); errors.Is(err, io.EOF) {
					return count
				}
				check(err)
			}
		},
		"Chat":          func() int { return drain(client.Chat(ctx, request)) },
		"ChatWithTools": func() int { return drain(client.ChatWithTools(ctx, request, golemd.Toolbox{})) },
	}
	costs := map[string][]float64{}
	for range rounds {
		for name, read := range readers {
			runtime.GC()
			before := cpu()
			count := read()
			costs[name] = append(costs[name], float64((cpu()-before).Microseconds())/float64(count))
		}
	}
	check(json.NewEncoder(os.Stdout).Encode(costs))
}
