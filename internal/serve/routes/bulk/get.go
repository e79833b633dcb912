package bulk

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"sync/atomic"

	"github.com/tidwall/gjson"
	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
	"github.com/kubefan/kubefan/internal/bulk/frames"
	"github.com/kubefan/kubefan/internal/serve/reads"
	"github.com/kubefan/kubefan/internal/serve/routes"
	"github.com/kubefan/kubefan/internal/serve/upstream"
)

const (
	maxOperations = 10_000
	// manyOperations on one resource are worth a mirror and a proof. Fewer are
	// answered sooner by the upstream.
	manyOperations = 16
	// operationsAtOnce bounds the work, and so the memory, that one bulk get has under way.
	operationsAtOnce = 16
)

// serveGet answers a bulk get, or returns why it is refused as a whole.
func (a *API) serveGet(w *routes.Response, r *reads.Request) error {
	flow := r.Caller.Flow()
	if err := a.Server.Lists.Take(flow); err != nil {
		return err
	}
	defer a.Server.Lists.Give(flow)

	operations, err := readOperations(w, r)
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

	answers := bulk.answerAll(requests)
	defer func() {
		cancel()
		for pending := range answers {
			if answer := <-pending; answer.Response != nil {
				_ = answer.Response.Body.Close()
			}
		}
	}()
	routes.SetContentType(w, runtime.ContentTypeJSON)
	routes.AbortOn(r.Request, routes.WriteBody(w, r.Request, func(body *bufio.Writer) error { return writeResults(body, answers) }))
	return nil
}

func readOperations(w *routes.Response, r *reads.Request) ([]v1alpha1.GetOperation, error) {
	if mediaType, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); mediaType != "" && mediaType != runtime.ContentTypeJSON {
		return nil, negotiation.NewUnsupportedMediaTypeError([]string{runtime.ContentTypeJSON})
	}
	if err := w.LimitBody(r); err != nil {
		return nil, err
	}
	body, err := io.ReadAll(r.Body)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, routes.ErrBodyTooLarge
	}
	// Counted first, as a few bytes of JSON can stand for far more of Go.
	var count int64
	for _, value := range gjson.ParseBytes(body).ForEach { // a key may come twice
		if value.IsArray() {
			count += value.Get("#").Int()
		}
	}
	if count > maxOperations {
		return nil, apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("%d operations are over kubefan's limit of %d", count, maxOperations))
	}

	var bulk v1alpha1.BulkGetOperation
	if err == nil {
		err = frames.UnmarshalStrict(body, &bulk)
	}
	switch {
	case err != nil:
		return nil, apierrors.NewBadRequest(fmt.Sprintf("the body is not a BulkGetOperation: %v", err))
	case bulk.APIVersion != v1alpha1.APIVersion || bulk.Kind != v1alpha1.BulkGetOperationKind:
		return nil, apierrors.NewBadRequest(fmt.Sprintf("the body must have the apiVersion %s and the kind %s", v1alpha1.APIVersion, v1alpha1.BulkGetOperationKind))
	}
	return bulk.Operations, nil
}

func (b bulkRequest) plainRequests(operations []v1alpha1.GetOperation) ([]*reads.Request, error) {
	perResource := map[metav1.GroupVersionResource]int{}
	for i := range operations {
		perResource[operations[i].Resource]++
	}
	requests := make([]*reads.Request, len(operations))
	for i := range operations {
		// They all arrived with the bulk request, so one barrier serves them all.
		r, err := b.plain(&operations[i], false, runtime.ContentTypeJSON, int64(i), b.Arrived)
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
// leases of the others stay behind for when they are answered.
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
		if err != nil {
			b.answer(requests[i], func(*reads.Request) *reads.Answer { return &reads.Answer{Failure: err} })
			return operationError(i, err)
		}
	}
	return nil
}

// answerAll yields a promise of each answer in order, working a few ahead of the
// reader, who must take them all.
func (b bulkRequest) answerAll(requests []*reads.Request) <-chan chan *reads.Answer {
	serve := func(r *reads.Request) *reads.Answer {
		if answer := b.api.Reads.Serve(r); answer != nil {
			return answer
		}
		return b.api.Reads.Forward(r)
	}
	answers := make(chan chan *reads.Answer, operationsAtOnce)
	go func() {
		defer close(answers)
		for _, r := range requests {
			pending := make(chan *reads.Answer, 1)
			answers <- pending
			if err := r.Context().Err(); err != nil {
				pending <- &reads.Answer{Failure: upstream.Unavailable(err)}
				continue
			}
			go func() { pending <- b.answer(r, serve) }()
		}
	}()
	return answers
}

// writeResults leaves it to the buffer to remember the errors of its small writes.
func writeResults(body *bufio.Writer, answers <-chan chan *reads.Answer) error {
	_, _ = fmt.Fprintf(body, `{"apiVersion":%q,"kind":%q,"results":[`, v1alpha1.APIVersion, v1alpha1.BulkGetResultKind)
	separator := ""
	for pending := range answers {
		_, _ = body.WriteString(separator)
		if err := writeResult(body, <-pending); err != nil {
			return err
		}
		separator = ","
	}
	_, err := body.WriteString("]}\n")
	return err
}

func writeResult(body *bufio.Writer, answer *reads.Answer) (err error) {
	if resp := answer.Response; resp != nil {
		defer func() { _ = resp.Body.Close() }()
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
		err = routes.WriteContent(body, answer)
	}
	if err != nil {
		return err
	}
	return body.WriteByte('}')
}
