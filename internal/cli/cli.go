// Package cli holds what several of kubefan's commands share: loading the kubeconfig, and
// printing messages, tables and documents. The commands themselves are in the packages below
// it, and their flags in cmd/kubefan.
//
// Whoever can write to a cluster chooses its names, messages and warnings, and a terminal obeys
// control characters. So a command must escape all that it prints from a cluster. Console, Table
// and the document encoders do that themselves, and any other output goes through Escape.
package cli

import "errors"

// ErrReported means that a command failed and has already said why on its Console. The
// program exits with status 1 and prints nothing more.
var ErrReported = errors.New("some objects could not be read")
