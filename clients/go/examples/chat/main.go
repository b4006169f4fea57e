// Chat sends one message and prints the reply as it comes. The model may ask for the time.
//
//	go run ./examples/chat 127.0.0.1:50051 "What time is it?"
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"golemd"
	pb "golemd/gen/golemd/v1"
)

var clock = golemd.Tool{
	Name:        "clock",
	Description: "Tells the user's local date and time.",
	Run: func(context.Context, json.RawMessage) (string, error) {
		return time.Now().Format(time.RFC1123), nil
	},
}

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: chat ADDRESS MESSAGE")
	}
	if err := chat(context.Background(), os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func chat(ctx context.Context, address, message string) (err error) {
	client, err := golemd.Dial(address, golemd.WithAPIKey(os.Getenv("GOLEMD_TOKEN")))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, client.Close()) }()

	request := &pb.ChatRequest{SessionKey: "go-example", Message: message}
	for event, err := range client.ChatWithTools(ctx, request, golemd.Toolbox{Tools: []golemd.Tool{clock}}) {
		if err != nil {
			return err
		}
		switch kind := event.Event.(type) {
		case *pb.StreamEvent_Text:
			fmt.Print(kind.Text.Content)
		case *pb.StreamEvent_Error:
			log.Print(kind.Error.Message)
		case *pb.StreamEvent_Completion:
			fmt.Println()
			if kind.Completion.Status != pb.CompletionStatus_COMPLETION_STATUS_COMPLETED {
				return fmt.Errorf("the turn ended as %s", kind.Completion.Status)
			}
		}
	}
	return nil
}
