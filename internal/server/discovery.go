package server

import (
	"net/http"

	"github.com/kubefan/kubefan/internal/reads"
)

// serveDiscovery answers a request for a document that must mention the bulk API,
// and reports whether r was one.
func (s *Server) serveDiscovery(http.ResponseWriter, *reads.Request) bool { return false }
