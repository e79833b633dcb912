package reads

import (
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/kubefan/kubefan/internal/kube/selector"
	"github.com/kubefan/kubefan/internal/serve/view"
	"github.com/kubefan/kubefan/internal/serve/wire"
)

// tabulate turns an answer in JSON into Tables.
func tabulate(f view.TableFormat, answer *Answer) (err error) {
	var table []byte
	switch {
	case answer.Watch != nil:
		answer.Watch.events = tabulated{answer.Watch.events, f}
		return nil
	case answer.List != nil:
		objects := make([][]byte, len(answer.List.Items))
		for i, item := range answer.List.Items {
			objects[i] = item.Raw
		}
		table, err = f.Encode(answer.List.Meta, objects...)
	default:
		table, err = tableOfOne(f, answer.Object.Raw)
	}
	answer.List, answer.Object = nil, &wire.Object{Raw: table}
	return err
}

func tableOfOne(f view.TableFormat, raw []byte) ([]byte, error) {
	o, err := wire.JSON.Parse(raw, selector.MetadataOnly)
	if err != nil {
		return nil, err
	}
	return f.Encode(metav1.ListMeta{ResourceVersion: strconv.FormatUint(o.RV, 10)}, raw)
}

// tabulated is the eventStream of a watch whose events each hold a Table of one row.
type tabulated struct {
	eventStream
	format view.TableFormat
}

func (t tabulated) read(dst []wire.Event, until time.Time) ([]wire.Event, bool, error) {
	events, more, err := t.eventStream.read(dst, until)
	for i := len(dst); i < len(events); i++ {
		table, err := tableOfOne(t.format, events[i].Object)
		if err != nil {
			return events[:i], false, err
		}
		events[i] = wire.Event{Type: events[i].Type, Object: table}
	}
	return events, more, err
}

func (t tabulated) bookmark(repeat bool) (wire.Event, bool) {
	bookmark, ok := t.eventStream.bookmark(repeat)
	if !ok {
		return bookmark, false
	}
	table, err := tableOfOne(t.format, bookmark.Object)
	return wire.Event{Type: watch.Bookmark, Object: table}, err == nil
}
