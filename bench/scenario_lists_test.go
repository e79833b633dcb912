package main

import (
	"encoding/json"
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestWrongListIsRefused(t *testing.T) {
	encoders := map[encoding]func(*corev1.PodList) ([]byte, error){
		jsonEncoding:     func(list *corev1.PodList) ([]byte, error) { return json.Marshal(list) },
		protobufEncoding: func(list *corev1.PodList) ([]byte, error) { return wrap("PodList", list) },
	}
	for encoding, encode := range encoders {
		t.Run(string(encoding), func(t *testing.T) {
			list := func(pods ...*corev1.Pod) []byte {
				var list corev1.PodList
				for _, pod := range pods {
					list.Items = append(list.Items, *pod)
				}
				body, err := encode(&list)
				if err != nil {
					t.Fatal(err)
				}
				return body
			}
			f := format{encoding: encoding}
			whole := list(newPod(0), newPod(1))

			if err := errors.Join(f.checkCount(whole, 2), f.checkSamePods(whole, whole)); err != nil {
				t.Errorf("refused the right list: %v", err)
			}
			if f.checkCount(list(newPod(0)), 2) == nil {
				t.Error("accepted a list that lacks a pod")
			}
			if f.checkSamePods(whole, list(newPod(0), &corev1.Pod{ObjectMeta: newPod(1).ObjectMeta})) == nil {
				t.Error("accepted a pod that lacks its spec and status")
			}
		})
	}
}
