package fake

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httputil"
)

// dial returns a connection in memory on which the server speaks HTTP/1.1.
func (s *Server) dial(context.Context, string, string) (net.Conn, error) {
	silent := log.New(io.Discard, "", 0)
	server := &http.Server{ErrorLog: silent, Handler: &httputil.ReverseProxy{
		Transport: s, FlushInterval: -1, ErrorLog: silent,
		Rewrite:      func(*httputil.ProxyRequest) {},
		ErrorHandler: func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) },
	}}
	near, far := net.Pipe()
	_ = server.Serve(&oneConnection{far}) // returns at once, and the connection is served until it is closed
	return near, nil
}

// oneConnection is a listener that accepts its connection, and then fails.
type oneConnection struct{ conn net.Conn }

func (l *oneConnection) Accept() (conn net.Conn, err error) {
	if conn, l.conn = l.conn, nil; conn == nil {
		err = net.ErrClosed
	}
	return conn, err
}

func (*oneConnection) Close() error   { return nil }
func (*oneConnection) Addr() net.Addr { return &net.UnixAddr{Name: "pipe"} }
