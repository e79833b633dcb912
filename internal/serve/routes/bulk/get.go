package bulk

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"mime"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
	"github.com/kubefan/kubefan/internal/serve/access"
	"github.com/kubefan/kubefan/internal/serve/reads"
	"github.com/kubefan/kubefan/internal/serve/routes"
	"github.com/kubefan/kubefan/internal/serve/upstream"
)

const (
	// manyOperations on one resource are worth a mirror and a proof. Fewer are
	// answered sooner by the upstream.
	manyOperations = 16
	// operationsAtOnce bounds the work, and so the memory, that one bulk get has under way.
	operationsAtOnce = 16
	// typicalOperationSize is in bytes of JSON.
	typicalOperationSize = 128
)

// serveGet answers a bulk get, or returns why it is refused as a whole.
func (a *API) serveGet(w *routes.Response, r *reads.Request) error {
	flow := r.Caller.Flow()
	if err := a.Server.Lists.Take(flow); err != nil {
		return err
	}
	defer a.Server.Lists.Give(flow)

	// The length of the body stands in for its operations, so that a flood is refused unread.
	taken := int(min(max(r.ContentLength/typicalOperationSize, 1), maxOperations))
	if err := a.Server.Operations.TakeMany(flow, taken); err != nil {
		return err
	}
	defer func() { a.Server.Operations.GiveMany(flow, taken) }()
	encoded, count, err := readBody(w, r)
	if err != nil {
		return err
	}
	if err := a.Server.Operations.TakeMany(flow, count-taken); err != nil {
		return err
	}
	taken = count

	atOnce, err := takeMemory(r, encoded, count)
	if err != nil {
		return err
	}
	body, err := w.NewBody(r, math.MaxInt)
	if err != nil {
		return err
	}

	operations, err := decodeOperations(encoded)
	if err != nil {
		return err
	}
	bulk, cancel := a.newBulkRequest(w, r)
	defer cancel()
	requests, err := bulk.plainRequests(operations)
	if err != nil {
		return err
	}
	if err := bulk.authorizeAll(requests); err != nil {
		return err
	}

	answers := bulk.answerAll(requests, atOnce)
	defer func() {
		cancel()
		for pending := range answers {
			release(<-pending)
		}
	}()
	routes.SetContentType(w, runtime.ContentTypeJSON)
	routes.AbortOn(r.Request, body.Send(func(out *bufio.Writer) error { return writeResults(out, r, answers) }))
	return nil
}

// takeMemory counts what a bulk get takes once it is decoded, or fails with 429. It returns how
// many of its operations may be answered at once, since each of those may be forwarded.
func takeMemory(r *reads.Request, encoded []byte, operations int) (atOnce int, err error) {
	const operationMemory = 1536 // with the request that it stands for
	if err := r.Memory.Take(int64(operations*operationMemory + len(encoded)*routes.ParsedMemory + routes.ReadAheadMemory)); err != nil {
		return 0, err
	}
	if atOnce = min(operations, operationsAtOnce); atOnce > 1 && r.Memory.TakeSpare(int64(atOnce-1)*routes.ReadAheadMemory) {
		return atOnce, nil
	}
	return 1, nil
}

func (b bulkRequest) plainRequests(operations []v1alpha1.GetOperation) ([]*reads.Request, error) {
	perResource := map[metav1.GroupVersionResource]int{}
	for i := range operations {
		perResource[operations[i].Resource]++
	}
	accept := runtime.ContentTypeJSON
	if strings.Contains(b.Header.Get("Accept"), "as=Table") {
		accept = v1alpha1.AcceptTables
	}
	requests := make([]*reads.Request, len(operations))
	for i := range operations {
		// They all arrived with the bulk request, so one proof serves them all.
		r, err := b.plain(&operations[i], false, accept, int64(i), b.Arrived)
		if err != nil {
			return nil, operationError(i, err)
		}
		r.OneOfMany = perResource[operations[i].Resource] >= manyOperations
		requests[i] = r
	}
	return requests, nil
}

func operationError(index int, err error) error {
	status := responsewriters.ErrorToAPIStatus(err)
	status.Message = fmt.Sprintf("operations[%d]: %s", index, status.Message)
	return &apierrors.StatusError{ErrStatus: *status}
}

// authorizeAll returns the failure of the first request that is not allowed. The
// leases of the others stay behind for when they are answered. If reviews fail it stops
// there, and each of the rest is left to be authorized or forwarded by itself.
func (b bulkRequest) authorizeAll(requests []*reads.Request) error {
	failures := make([]error, len(requests))
	var failed atomic.Bool
	var reviewing errgroup.Group
	reviewing.SetLimit(operationsAtOnce)
	for i := 0; i < len(requests) && !failed.Load(); i++ {
		reviewing.Go(func() error {
			if failures[i] = b.api.Reads.Check(requests[i]); failures[i] != nil {
				failed.Store(true)
			}
			return nil
		})
	}
	_ = reviewing.Wait()

	for i, err := range failures {
		if access.MayForward(err, false) {
			return nil
		} else if err != nil {
			b.answer(requests[i], func(*reads.Request) *reads.Answer { return &reads.Answer{Failure: err} })
			return operationError(i, err)
		}
	}
	return nil
}

// answerAll yields a promise of each answer in order, with at most atOnce under way or
// waiting for the reader, who must take them all.
func (b bulkRequest) answerAll(requests []*reads.Request, atOnce int) <-chan chan *reads.Answer {
	answers := make(chan chan *reads.Answer, atOnce-1)
	go func() {
		defer close(answers)
		for _, r := range requests {
			pending := make(chan *reads.Answer, 1)
			answers <- pending
			if err := r.Context().Err(); err != nil {
				pending <- &reads.Answer{Failure: upstream.Unavailable(err)}
				continue
			}
			go func() { pending <- b.answer(r, b.api.Reads.ServeOrForward) }()
		}
	}()
	return answers
}

// writeResults leaves it to the buffer to remember the errors of its small writes.
func writeResults(body *bufio.Writer, r *reads.Request, answers <-chan chan *reads.Answer) error {
	_, _ = fmt.Fprintf(body, `{"apiVersion":%q,"kind":%q,"results":[`, v1alpha1.APIVersion, v1alpha1.BulkGetResultKind)
	separator := ""
	for pending := range answers {
		_, _ = body.WriteString(separator)
		if err := writeResult(body, r, <-pending); err != nil {
			return err
		}
		separator = ","
	}
	_, err := body.WriteString("]}\n")
	return err
}

func release(answer *reads.Answer) {
	if answer.List.Release(); answer.Response != nil {
		_ = answer.Response.Body.Close()
	}
}

func writeResult(body *bufio.Writer, r *reads.Request, answer *reads.Answer) (err error) {
	defer release(answer)
	if resp := answer.Response; resp != nil {
		if mediaType, _, _ := mime.ParseMediaType(resp.Header.Get("Content-Type")); mediaType != runtime.ContentTypeJSON {
			answer.Failure = negotiation.NewNotAcceptableError([]string{mediaType})
		}
	}
	if answer.Failure != nil {
		return json.NewEncoder(body).Encode(v1alpha1.Result{Status: responsewriters.ErrorToAPIStatus(answer.Failure)})
	}

	_, _ = body.WriteString(`{"object":`)
	if answer.Response != nil {
		_, err = io.Copy(body, answer.Response.Body)
	} else {
		err = routes.WriteContent(body, r, answer)
	}
	if err != nil {
		return err
	}
	return body.WriteByte('}')
}
