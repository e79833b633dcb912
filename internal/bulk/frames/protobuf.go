package frames

import (
	"cmp"
	"fmt"
	"iter"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kubefan/kubefan/api/bulk/v1alpha1"
	"github.com/kubefan/kubefan/internal/kube/protofield"
)

// protobufProtocol follows bulk.proto, from which the field numbers are.
type protobufProtocol struct{}

func (protobufProtocol) Name() string { return v1alpha1.ProtobufProtocol }
func (protobufProtocol) Binary() bool { return true }

func (protobufProtocol) AppendRequest(frame []byte, r *v1alpha1.Request) []byte {
	request := protofield.AppendInt(nil, 1, r.ID)
	if w := r.Watch; w != nil {
		op := protofield.Append(nil, 1, must(w.Selector.Resource.Marshal()))
		op = protofield.Append(op, 2, w.Selector.Namespace)
		op = protofield.Append(op, 3, w.Selector.Name)
		op = protofield.Append(op, 4, w.Selector.Node)
		op = protofield.Append(op, 5, must(w.Selector.Options.Marshal()))
		op = protofield.Append(op, 6, w.Selector.View)
		request = protofield.Append(request, 2, protofield.Append(protofield.Append(nil, 1, op), 2, w.Accept))
	}
	if r.CloseWatch != nil {
		request = protofield.Append(request, 3, protofield.AppendInt(nil, 1, r.CloseWatch.Channel))
	}
	return protofield.Append(frame, 1, request)
}

func (protobufProtocol) Requests(frame []byte) iter.Seq2[v1alpha1.Request, error] {
	return func(yield func(v1alpha1.Request, error) bool) {
		wanted := true
		err := decode(frame, fields{1: func(encoded []byte) error {
			if wanted {
				var r v1alpha1.Request
				err := decodeRequest(encoded, &r)
				wanted = yield(r, cmp.Or(err, checkRequest(&r)))
			}
			return nil
		}})
		if err != nil && wanted {
			yield(v1alpha1.Request{}, err)
		}
	}
}

func decodeRequest(encoded []byte, r *v1alpha1.Request) error {
	return decode(encoded, fields{
		1: &r.ID,
		2: func(watch []byte) error {
			r.Watch = &v1alpha1.Watch{}
			op := &r.Watch.Selector
			return decode(watch, fields{
				1: fields{1: op.Resource.Unmarshal, 2: &op.Namespace, 3: &op.Name, 4: &op.Node, 5: op.Options.Unmarshal, 6: &op.View},
				2: &r.Watch.Accept,
			})
		},
		3: func(closeWatch []byte) error {
			r.CloseWatch = &v1alpha1.CloseWatch{}
			return decode(closeWatch, fields{1: &r.CloseWatch.Channel})
		},
	})
}

func (protobufProtocol) AppendMessage(frame []byte, m *v1alpha1.Message) []byte {
	if e := m.Event; e != nil {
		// Written from the outside in, so that the object is copied once.
		object := protofield.Size(1, len(e.Object.Raw))
		event := protofield.Size(1, len(e.Type)) + protofield.Size(2, object)
		frame = protofield.AppendHeader(frame, 1, 1+protowire.SizeVarint(uint64(m.Channel))+protofield.Size(3, event))
		frame = protofield.AppendHeader(protofield.AppendInt(frame, 2, m.Channel), 3, event)
		frame = protofield.AppendHeader(protofield.Append(frame, 1, e.Type), 2, object)
		return protofield.Append(frame, 1, e.Object.Raw)
	}

	var message []byte
	if r := m.Response; r != nil {
		response := protofield.AppendInt(protofield.AppendInt(nil, 1, r.RequestID), 2, r.Channel)
		if r.Status != nil {
			response = protofield.Append(response, 3, must(r.Status.Marshal()))
		}
		message = protofield.Append(nil, 1, protofield.Append(response, 4, r.MediaType))
	}
	return protofield.Append(frame, 1, message)
}

func (protobufProtocol) Messages(frame []byte) (messages []v1alpha1.Message, err error) {
	err = decode(frame, fields{1: func(encoded []byte) error {
		messages = append(messages, v1alpha1.Message{})
		return decodeMessage(encoded, &messages[len(messages)-1])
	}})
	return messages, err
}

func decodeMessage(encoded []byte, m *v1alpha1.Message) error {
	return decode(encoded, fields{
		1: func(response []byte) error {
			r := &v1alpha1.Response{}
			m.Response = r
			return decode(response, fields{1: &r.RequestID, 2: &r.Channel, 4: &r.MediaType, 3: func(status []byte) error {
				r.Status = &metav1.Status{}
				return r.Status.Unmarshal(status)
			}})
		},
		2: &m.Channel,
		3: func(event []byte) error {
			m.Event = &metav1.WatchEvent{}
			return m.Event.Unmarshal(event)
		},
	})
}

// fields says, by number, where each field of a message goes: to an *int64, a
// *string, the fields of a nested message, or a func([]byte) error.
type fields [7]any

// decode reads a message. It skips the fields that have nowhere to go.
func decode(message []byte, into fields) error {
	for len(message) > 0 {
		number, typ, size := protowire.ConsumeField(message)
		if size < 0 {
			return fmt.Errorf("malformed protobuf: %w", protowire.ParseError(size))
		}
		_, _, tagSize := protowire.ConsumeTag(message)
		value := message[tagSize:size]
		message = message[size:]
		if int(number) >= len(into) || into[number] == nil {
			continue
		}

		integer, wantsInteger := into[number].(*int64)
		switch {
		case wantsInteger && typ == protowire.VarintType:
			v, _ := protowire.ConsumeVarint(value)
			*integer = int64(v)
		case !wantsInteger && typ == protowire.BytesType:
			value, _ = protowire.ConsumeBytes(value)
			if err := store(value, into[number]); err != nil {
				return err
			}
		default:
			return fmt.Errorf("malformed protobuf: field %d has the wire type %d", number, typ)
		}
	}
	return nil
}

func store(value []byte, destination any) error {
	switch d := destination.(type) {
	case *string:
		*d = string(value)
		return nil
	case fields:
		return decode(value, d)
	case func([]byte) error:
		return d(value)
	default:
		panic(fmt.Sprintf("a protobuf field cannot go to a %T", d))
	}
}
