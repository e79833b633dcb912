// Floor is the least that a net/http server can do for the benchmark's clients:
// it writes bytes that were prepared for it, and checks nothing.
//
//	PUT /list      sets the answer to every list
//	PUT /initial   sets the start of every watch from resourceVersion 0
//	POST /events   sends the body to every open watch
package main

import (
	"flag"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/pprof"
	"sync"
	"time"
)

// An event is a link in a chain that every watch follows at its own pace.
type event struct {
	ready chan struct{} // closed once frame and next are set
	frame []byte
	next  *event
}

type floor struct {
	mu            sync.Mutex // guards the fields below
	list, initial []byte
	coming        *event // the one that is not ready yet
}

func main() {
	port := flag.String("secure-port", "", "the port to listen on, at 127.0.0.1")
	certFile := flag.String("tls-cert-file", "", "the serving certificate")
	keyFile := flag.String("tls-private-key-file", "", "its key")
	flag.Parse()

	f := &floor{coming: &event{ready: make(chan struct{})}}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /readyz", func(http.ResponseWriter, *http.Request) {})
	mux.Handle("GET /debug/pprof/heap", pprof.Handler("heap"))
	mux.HandleFunc("GET /api/", f.read)
	mux.Handle("PUT /list", f.accept(func(body []byte) { f.list = body }))
	mux.Handle("PUT /initial", f.accept(func(body []byte) { f.initial = body }))
	mux.Handle("POST /events", f.accept(func(body []byte) {
		e := f.coming
		f.coming = &event{ready: make(chan struct{})}
		e.frame, e.next = body, f.coming
		close(e.ready)
	}))

	server := &http.Server{Addr: net.JoinHostPort("127.0.0.1", *port), Handler: mux, ReadHeaderTimeout: time.Minute}
	log.Fatal(server.ListenAndServeTLS(*certFile, *keyFile))
}

// accept returns a handler that gives the request's body to store, under f.mu.
func (f *floor) accept(store func(body []byte)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		f.mu.Lock()
		defer f.mu.Unlock()
		store(body)
	}
}

func (f *floor) read(w http.ResponseWriter, r *http.Request) {
	f.mu.Lock()
	list, frame, coming := f.list, f.initial, f.coming
	f.mu.Unlock()

	w.Header().Set("Content-Type", r.Header.Get("Accept"))
	query := r.URL.Query()
	if !query.Has("watch") {
		_, _ = w.Write(list) // fails only if the client has left
		return
	}
	if query.Get("resourceVersion") != "0" {
		frame = nil
	}
	for {
		if _, err := w.Write(frame); err != nil {
			return
		}
		select {
		case <-coming.ready: // behind: send all that is ready in one flush
		default:
			w.(http.Flusher).Flush()
		}
		select {
		case <-coming.ready:
			frame, coming = coming.frame, coming.next
		case <-r.Context().Done():
			return
		}
	}
}
