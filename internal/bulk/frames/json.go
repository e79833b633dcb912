package frames

import (
	"encoding/json"
	"iter"
	"strconv"

	strictjson "sigs.k8s.io/json"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
)

type jsonProtocol struct{}

func (jsonProtocol) Name() string { return v1alpha1.JSONProtocol }
func (jsonProtocol) Binary() bool { return false }

func (jsonProtocol) AppendRequest(frame []byte, r *v1alpha1.Request) []byte {
	return append(frame, must(json.Marshal(r))...)
}

func (jsonProtocol) Requests(frame []byte) iter.Seq2[v1alpha1.Request, error] {
	return func(yield func(v1alpha1.Request, error) bool) {
		var r v1alpha1.Request
		err := UnmarshalStrict(frame, &r)
		if err == nil {
			err = checkRequest(&r)
		}
		yield(r, err)
	}
}

// UnmarshalStrict decodes what a client sent. It refuses unknown and repeated
// fields, since to ignore a misspelled selector would be to select everything.
func UnmarshalStrict(data []byte, into any) error {
	strict, err := strictjson.UnmarshalStrict(data, into)
	if err == nil && len(strict) > 0 {
		err = strict[0]
	}
	return err
}

func (jsonProtocol) AppendMessage(frame []byte, m *v1alpha1.Message) []byte {
	if m.Event == nil {
		return append(frame, must(json.Marshal(*m))...)
	}
	frame = strconv.AppendInt(append(frame, `{"channel":`...), m.Channel, 10)
	frame = append(append(frame, `,"event":{"type":"`...), m.Event.Type...)
	frame = append(append(frame, `","object":`...), m.Event.Object.Raw...)
	return append(frame, "}}"...)
}

func (jsonProtocol) Messages(frame []byte) ([]v1alpha1.Message, error) {
	messages := make([]v1alpha1.Message, 1)
	if err := json.Unmarshal(frame, &messages[0]); err != nil {
		return nil, err
	}
	return messages, nil
}
