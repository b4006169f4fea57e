package golemd

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"
)

const (
	firstDelay = 50 * time.Millisecond
	maxDelay   = 2 * time.Second
)

// broken is what gRPC or a proxy may report for a connection that broke.
var broken = []codes.Code{codes.Unavailable, codes.Canceled, codes.DeadlineExceeded, codes.Internal, codes.Unknown}

// outage paces the attempts since the server was last heard. Its zero value is no outage.
type outage struct {
	began time.Time
	delay time.Duration
}

// wait sleeps before the next attempt, or returns the error that ends the attempts.
func (o *outage) wait(ctx context.Context, c *Client, cause error) error {
	if o.began.IsZero() {
		o.began = time.Now()
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	patience := c.RetryFor
	if !c.answered.Load() {
		patience = min(patience, c.ConnectTimeout)
	}
	closed := c.Conn.GetState() == connectivity.Shutdown
	if closed || !transient(cause) || time.Since(o.began) >= patience {
		return cause
	}
	jittered := o.delay/2 + rand.N(o.delay/2+1)
	o.delay = min(max(2*o.delay, firstDelay), maxDelay)
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(jittered):
		return nil
	}
}

// transient reports whether the same call may succeed later.
func transient(err error) bool {
	code := status.Code(err)
	if info := ErrorInfo(err); info != nil {
		return code == codes.Unavailable || info.Reason == "TOO_MANY_CALLS"
	}
	return slices.Contains(broken, code)
}

// retry repeats a call that is safe to repeat until it has an answer.
func (c *Client) retry(ctx context.Context, call func() error) error {
	var down outage
	for {
		err := call()
		if err == nil {
			return nil
		}
		if err := down.wait(ctx, c, err); err != nil {
			return err
		}
	}
}
