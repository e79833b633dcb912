package inject

import (
	"cmp"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/http/httpproxy"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/kustomize/kyaml/yaml"
)

const hostVariable, portVariable = "KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"

type variable struct {
	Name, Value string
	ValueFrom   *struct{} `yaml:"valueFrom"`
}

// serviceVariables are all those in which a kubelet gives the address of the Service kubernetes.
func serviceVariables(server address) []variable {
	link := "tcp://" + server.String()
	return []variable{
		{Name: hostVariable, Value: server.host},
		{Name: portVariable, Value: server.port},
		{Name: portVariable + "_HTTPS", Value: server.port},
		{Name: "KUBERNETES_PORT", Value: link},
		{Name: "KUBERNETES_PORT_443_TCP", Value: link},
		{Name: "KUBERNETES_PORT_443_TCP_ADDR", Value: server.host},
		{Name: "KUBERNETES_PORT_443_TCP_PORT", Value: server.port},
	}
}

// setVariables gives a container the server's address. If that replaces a different value, it
// returns the name of the first such variable. The variables go first, even those that were
// there, so that $(KUBERNETES_SERVICE_HOST) in any other expands to the gateway.
func setVariables(c editable[container], server address) (replaced string) {
	env := c.list("env")
	var first []*yaml.Node
	for _, want := range serviceVariables(server) {
		node := mapping("name", want.Name, "value", want.Value)
		for _, v := range c.fields.Env {
			if v.fields.Name != want.Name {
				continue
			}
			if v.fields != want {
				replaced = cmp.Or(replaced, want.Name)
				v.remove("valueFrom")
				v.set("value", want.Value)
			}
			node = v.node.YNode()
			env.Content = slices.DeleteFunc(env.Content, func(other *yaml.Node) bool { return other == node })
		}
		first = append(first, node)
	}
	env.Content = append(first, env.Content...)
	return replaced
}

// server returns the address that a container is given in place of kube-apiserver's, or zero.
func (c container) server() (a address) {
	for _, v := range c.Env {
		switch v.fields.Name {
		case hostVariable:
			a.host = v.fields.Value
		case portVariable:
			a.port = v.fields.Value
		}
	}
	return a
}

// bypassProxy adds the server to the NO_PROXY of a container that would send it to a proxy.
func bypassProxy(c editable[container], server address, warn func(string, ...any)) error {
	named := func(name string) []editable[variable] {
		return slices.DeleteFunc(slices.Clone(c.fields.Env), func(v editable[variable]) bool {
			return !strings.EqualFold(v.fields.Name, name) || v.fields.Value == "" && v.fields.ValueFrom == nil
		})
	}
	if len(named("HTTPS_PROXY")) == 0 {
		return nil
	}
	exceptions := named("NO_PROXY")
	// A NO_PROXY that is not written out may come from the image, a ConfigMap or a Secret. Setting it would hide that one.
	unknown := len(exceptions) == 0
	for _, v := range exceptions {
		config := httpproxy.Config{HTTPSProxy: "proxy.invalid", NoProxy: v.fields.Value}
		if v.fields.ValueFrom != nil {
			unknown = true
		} else if proxy, _ := config.ProxyFunc()(&url.URL{Scheme: "https", Host: server.String()}); proxy != nil {
			v.set("value", v.fields.Value+","+server.host)
		}
	}
	switch {
	case unknown && server.isService():
		return skipError(fmt.Sprintf("its container %s may send %s to its HTTPS_PROXY; write out its NO_PROXY, or %s", c.fields.Name, server.host, clusterIPHint))
	case unknown:
		warn("has an HTTPS_PROXY in its container %s; its NO_PROXY must cover %s", c.fields.Name, server.host)
	}
	return nil
}

// ownServer matches a flag that gives a kubeconfig or a server, and the name of kube-apiserver's Service.
var ownServer = regexp.MustCompile(`(?:^|\s)(--?(?:[\w.-]+[.-])?kube-?config(?:-path|-file)?|--master)[= ]["']?[^\s"'-]|https://(kubernetes\.default)\b`)

// ownServerSetting returns what has a container's clients ignore the Service's variables, or "".
func (c container) ownServerSetting() string {
	words := slices.Concat(c.Command, c.Args)
	for _, v := range c.Env {
		if v.fields.Name == clientcmd.RecommendedConfigPathEnvVar && v.fields != (variable{Name: v.fields.Name}) {
			return v.fields.Name
		}
		words = append(words, v.fields.Value)
	}
	if match := ownServer.FindStringSubmatch(strings.Join(words, " ")); match != nil {
		return cmp.Or(match[1], match[2])
	}
	return ""
}
