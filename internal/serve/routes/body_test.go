package routes

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kubefan/kubefan/internal/serve/budget"
	"github.com/kubefan/kubefan/internal/serve/reads"
)

func TestCompressedBodyIsOneGzipMemberWithOrWithoutSpareMemory(t *testing.T) {
	var content []byte
	for len(content) < 1<<20 {
		content = append(content, strings.Repeat(rand.Text(), 3)...)
	}
	for _, spare := range []bool{true, false} {
		for _, writeSize := range []int{1000, len(content)} {
			memory := budget.New(64<<20, "")
			if !spare {
				memory.NewClaim(nil).TakeSpare(8 << 20)
			}
			request, recorder := httptest.NewRequest(http.MethodGet, "/", nil), httptest.NewRecorder()
			request.Header.Set("Accept-Encoding", "gzip")

			NewServer(Options{Memory: memory, Limits: Limits{StallTimeout: time.Minute}}).HTTP(func(w *Response, r *reads.Request) {
				body, err := w.NewBody(r, len(content))
				if err != nil || (body.writeSize == largeWriteSize) != spare {
					t.Fatalf("got writes of %d bytes (error: %v) with memory to spare: %t", body.writeSize, err, spare)
				}
				AbortOn(r.Request, body.Send(func(out *bufio.Writer) error {
					for piece := range slices.Chunk(content, writeSize) {
						_, _ = out.Write(piece)
					}
					return nil
				}))
			}).ServeHTTP(recorder, request)

			if got := onlyMember(t, recorder.Body); !bytes.Equal(got, content) {
				t.Errorf("the member has %d bytes, which are not the %d of the content", len(got), len(content))
			}
		}
	}
}
