// A harness in Go. It claims the provider `go` and counts the words of the prompt or, for
// "count PATH", of a file that it reads with the host's tool.
package main

// #include "glue.h"
import "C"

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime/cgo"
	"strings"
	"sync"
	"unsafe"
)

// harness is one instance of the plugin. The host holds it as a cgo.Handle.
type harness struct {
	host    C.glue_host
	cancels sync.Map // from a running attempt's id to its context.CancelFunc
	running sync.WaitGroup
}

func (h *harness) attempt(ctx context.Context, call C.uint64_t, prompt string) (err error) {
	// A panic that leaves a goroutine would end the process.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panicked: %v", cause)
		}
	}()
	text := prompt
	if path, found := strings.CutPrefix(prompt, "count "); found {
		result, err := h.callTool(ctx, call, "read", map[string]string{"path": path})
		if err != nil {
			return err
		}
		if result.IsError {
			C.glue_emit_text(h.host, call, lend(result.text))
			return nil
		}
		text = result.text
	}
	C.glue_emit_text(h.host, call, lend(fmt.Sprintf("%d words", len(strings.Fields(text)))))
	return ctx.Err()
}

type toolResult struct {
	IsError bool `json:"isError"`
	text    string
	err     error
}

func (h *harness) callTool(ctx context.Context, call C.uint64_t, name string, args any) (toolResult, error) {
	request, err := json.Marshal(map[string]any{"name": name, "args": args})
	if err != nil {
		return toolResult{}, err
	}
	// The answer comes exactly once, perhaps when nobody waits any more, so it needs a buffer.
	answer := make(chan toolResult, 1)
	C.glue_call_tool(h.host, call, lend(string(request)), C.uintptr_t(cgo.NewHandle(answer)))
	select {
	case result := <-answer:
		return result, result.err
	case <-ctx.Done():
		return toolResult{}, ctx.Err()
	}
}

//export goToolDone
func goToolDone(handle C.uintptr_t, status C.tackroom_status, text, fields C.tackroom_str) {
	defer cgo.Handle(handle).Delete()
	result := toolResult{text: own(text)}
	switch {
	case status == C.TACKROOM_CANCELLED || status == C.TACKROOM_GONE:
		result.err = context.Canceled
	case status != C.TACKROOM_OK:
		result.err = errors.New(result.text)
	case fields.len > 0:
		result.err = json.Unmarshal([]byte(own(fields)), &result)
	}
	cgo.Handle(handle).Value().(chan toolResult) <- result
}

//export goStart
func goStart(host C.glue_host) C.uintptr_t {
	return C.uintptr_t(cgo.NewHandle(&harness{host: host}))
}

//export goSupports
func goSupports(handle C.uintptr_t, call C.uint64_t, provider C.tackroom_str) C.tackroom_status {
	if own(provider) != "go" {
		return C.TACKROOM_UNSUPPORTED
	}
	C.glue_complete(instance(handle).host, call, C.TACKROOM_OK, lend(""))
	return C.TACKROOM_OK
}

//export goRunAttempt
func goRunAttempt(handle C.uintptr_t, call C.uint64_t, prompt C.tackroom_str) C.tackroom_status {
	h := instance(handle)
	ctx, cancel := context.WithCancel(context.Background())
	h.cancels.Store(call, cancel)
	// A cancel that came before the call was on record found nothing to cancel.
	if C.glue_state(h.host, call) != C.TACKROOM_OK {
		cancel()
	}
	h.running.Add(1)
	go func(prompt string) {
		defer h.running.Done()
		defer h.cancels.Delete(call)
		defer cancel()
		switch err := h.attempt(ctx, call, prompt); {
		case err == nil:
			C.glue_complete(h.host, call, C.TACKROOM_OK, lend(""))
		case errors.Is(err, context.Canceled):
			C.glue_complete(h.host, call, C.TACKROOM_CANCELLED, lend(""))
		default:
			C.glue_complete(h.host, call, C.TACKROOM_FAILED, lend(err.Error()))
		}
	}(own(prompt))
	return C.TACKROOM_OK
}

//export goCancel
func goCancel(handle C.uintptr_t, call C.uint64_t) {
	if cancel, found := instance(handle).cancels.Load(call); found {
		cancel.(context.CancelFunc)()
	}
}

//export goShutdown
func goShutdown(handle C.uintptr_t) {
	instance(handle).running.Wait()
	cgo.Handle(handle).Delete()
}

func instance(handle C.uintptr_t) *harness {
	return cgo.Handle(handle).Value().(*harness)
}

// lend lets the host read text for the length of one call.
func lend(text string) C.tackroom_str {
	return C.tackroom_str{ptr: (*C.char)(unsafe.Pointer(unsafe.StringData(text))), len: C.size_t(len(text))}
}

// own copies the host's text.
func own(text C.tackroom_str) string {
	return string(unsafe.Slice((*byte)(unsafe.Pointer(text.ptr)), text.len))
}

func main() {}
