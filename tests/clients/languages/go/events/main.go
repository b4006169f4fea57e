// Events takes an address and a ChatRequest as JSON, and prints the chat's events: see test_chat.py.
package main

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	"golemd"
	pb "golemd/gen/golemd/v1"
)

type arguments struct {
	A, B int
	Text string
}

func tool(name string, run func(context.Context, arguments) any) golemd.Tool {
	return golemd.Tool{
		Name: name, InputSchema: `{"type": "object"}`,
		Run: func(ctx context.Context, raw json.RawMessage) (string, error) {
			var given arguments
			if err := json.Unmarshal(raw, &given); err != nil {
				return "", err
			}
			return fmt.Sprint(run(ctx, given)), nil
		},
	}
}

func main() {
	var options []grpc.DialOption
	if roots := x509.NewCertPool(); roots.AppendCertsFromPEM([]byte(os.Getenv("CA"))) {
		options = append(options, grpc.WithTransportCredentials(credentials.NewClientTLSFromCert(roots, "")))
	}
	client, err := golemd.Dial(os.Args[1], options...)
	request := &pb.ChatRequest{}
	if err := errors.Join(err, protojson.Unmarshal([]byte(os.Args[2]), request)); err != nil {
		log.Fatal(err)
	}
	if limit, err := time.ParseDuration(os.Getenv("CONNECT_MS") + "ms"); err == nil {
		client.ConnectTimeout = limit
	}
	if limit, err := time.ParseDuration(os.Getenv("SILENCE_MS") + "ms"); err == nil {
		client.SilenceTimeout, client.RetryFor = limit, time.Second
	}

	var count atomic.Int32
	var waiting sync.WaitGroup
	stopped := make(chan string, 1)
	toolbox := golemd.Toolbox{
		Tools: []golemd.Tool{
			tool("add", func(_ context.Context, given arguments) any { return given.A + given.B }),
			tool("count", func(context.Context, arguments) any { return count.Add(1) }),
			tool("measure", func(_ context.Context, given arguments) any { return len([]rune(given.Text)) }),
			tool("flood", func(context.Context, arguments) any { return strings.Repeat("x", 40<<20) }),
			tool("fail", func(context.Context, arguments) any { panic("out of order") }),
			tool("wait", func(ctx context.Context, _ arguments) any {
				waiting.Add(1)
				defer waiting.Done()
				<-ctx.Done()
				stopped <- "yes"
				return nil
			}),
			tool("stopped", func(context.Context, arguments) any { return <-stopped }),
		},
		Approve: func(_ context.Context, call *pb.ToolCall) error {
			if call.Name != "read" {
				return errors.New("not today")
			}
			return nil
		},
	}

	leave := os.Getenv("LEAVE") != ""
	for event, err := range client.ChatWithTools(context.Background(), request, toolbox) {
		if err != nil {
			reason := golemd.ErrorInfo(err).GetReason()
			fmt.Printf(`{"failure": {"status": %q, "reason": %q}}`+"\n", status.Code(err), reason)
			continue
		}
		fmt.Println(protojson.MarshalOptions{}.Format(event))
		if leave && event.GetText() != nil {
			break
		}
	}
	waiting.Wait()
	if leave {
		time.Sleep(time.Hour)
	}
}
