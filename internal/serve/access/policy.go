package access

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unique"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/client-go/tools/cache"
	"k8s.io/component-helpers/auth/rbac/validation"
)

// A check is the part of one SubjectAccessReview that RBAC reads. A lease keeps its
// checks, so that a change to RBAC can find the leases that it concerns.
type check struct {
	user   user.Info
	common unique.Handle[commonAttributes]
	name   string
}

func checkOf(a authorizer.Attributes) check {
	t := commonAttributes{
		aboutResource: a.IsResourceRequest(), path: a.GetPath(), verb: a.GetVerb(),
		group: a.GetAPIGroup(), resource: a.GetResource(), subresource: a.GetSubresource(), namespace: a.GetNamespace(),
	}
	return check{a.GetUser(), unique.Make(t), a.GetName()}
}

// checkOn returns the check of a request itself.
func checkOn(u user.Info, a requestAttributes) check { return check{u, a.common, a.name} }

func (c check) namespace() string { return c.common.Value().namespace }

func (c check) allowedBy(rules []rbacv1.PolicyRule) bool {
	t := c.common.Value()
	asked := rbacv1.PolicyRule{Verbs: []string{t.verb}}
	if t.aboutResource {
		resource := strings.TrimSuffix(t.resource+"/"+t.subresource, "/")
		asked.APIGroups, asked.Resources, asked.ResourceNames = []string{t.group}, []string{resource}, []string{c.name}
	} else {
		asked.NonResourceURLs = []string{t.path}
	}
	allowed, _ := validation.Covers(rules, []rbacv1.PolicyRule{asked})
	return allowed
}

// A binding is a RoleBinding, or with no namespace a ClusterRoleBinding.
type binding struct {
	namespace string
	role      cache.ObjectName // with no namespace, a ClusterRole
	subjects  []rbacv1.Subject
}

func newBinding(namespace string, role rbacv1.RoleRef, subjects []rbacv1.Subject) *binding {
	b := &binding{namespace: namespace, role: cache.ObjectName{Name: role.Name}, subjects: subjects}
	if role.Kind == "Role" {
		b.role.Namespace = namespace
	}
	return b
}

func (b *binding) appliesTo(c check) bool {
	return (b.namespace == "" || b.namespace == c.namespace()) && b.names(c.user)
}

func (b *binding) names(u user.Info) bool {
	return slices.ContainsFunc(b.subjects, func(s rbacv1.Subject) bool {
		switch s.Kind {
		case rbacv1.GroupKind:
			return slices.Contains(u.GetGroups(), s.Name)
		case rbacv1.ServiceAccountKind:
			return serviceaccount.MatchesUsername(cmp.Or(s.Namespace, b.namespace), s.Name, u.GetName())
		default:
			return s.Name == u.GetName()
		}
	})
}

func (b *binding) subjectOf(s rbacv1.Subject) subject {
	if s.Kind == rbacv1.ServiceAccountKind {
		return subject{name: serviceaccount.MakeUsername(cmp.Or(s.Namespace, b.namespace), s.Name)}
	}
	return subject{s.Name, s.Kind == rbacv1.GroupKind}
}

// bindingIn returns the binding that an authorizer's reason names, if the reason is RBAC's.
func bindingIn(reason string) (_ cache.ObjectName, ok bool) {
	var kind, quoted string
	if _, err := fmt.Sscanf(reason, "RBAC: allowed by %s %q", &kind, &quoted); err != nil {
		return cache.ObjectName{}, false
	}
	name, namespace, _ := strings.Cut(quoted, "/")
	return cache.ObjectName{Namespace: namespace, Name: name}, true
}

// A loss is the permissions that one change to RBAC may have taken away. It only says
// which leases to review again: another rule or authorizer may still allow them.
type loss struct {
	bindings []*binding // of one role, cut down to the subjects that lose; never empty
	// had and has are the rules that those subjects held and hold. If the
	// role has not been seen, had is unknown and stands for every rule.
	had, has []rbacv1.PolicyRule
	unknown  bool
}

// candidates returns the leases that l could affect.
func (l *loss) candidates(index *leaseIndex) []*sharedLease {
	found := leaseSet{}
	for _, b := range l.bindings {
		for _, s := range b.subjects {
			for _, lease := range index.find(b.subjectOf(s), b.namespace) {
				found[lease] = struct{}{}
			}
		}
	}
	return slices.Collect(maps.Keys(found))
}

func (l *loss) affects(c check) bool {
	return slices.ContainsFunc(l.bindings, func(b *binding) bool { return b.appliesTo(c) }) &&
		(l.unknown || c.allowedBy(l.had)) && !c.allowedBy(l.has)
}

// A policy is the cluster's RBAC objects. The methods that record a change return
// what that may have taken away, or nil.
type policy struct {
	roles    map[cache.ObjectName][]rbacv1.PolicyRule
	bindings map[cache.ObjectName]*binding
}

// allows reports whether any binding allows a check. It tries the likely one first.
func (p *policy) allows(c check, likely cache.ObjectName) bool {
	grants := func(b *binding) bool { return b != nil && b.appliesTo(c) && c.allowedBy(p.roles[b.role]) }
	if grants(p.bindings[likely]) {
		return true
	}
	for _, b := range p.bindings {
		if grants(b) {
			return true
		}
	}
	return false
}

func (p *policy) setRole(name cache.ObjectName, rules []rbacv1.PolicyRule, exists bool) *loss {
	l := &loss{had: p.roles[name], has: rules}
	if p.roles[name] = rules; !exists {
		delete(p.roles, name)
	}
	if kept, _ := validation.Covers(l.has, l.had); kept {
		return nil
	}
	if l.bindings = p.bindingsOf(name); len(l.bindings) == 0 {
		return nil
	}
	return l
}

func (p *policy) bindingsOf(role cache.ObjectName) (bindings []*binding) {
	for _, b := range p.bindings {
		if b.role == role {
			bindings = append(bindings, b)
		}
	}
	return bindings
}

// setBinding takes nil for a deletion.
func (p *policy) setBinding(name cache.ObjectName, b *binding) *loss {
	old := p.bindings[name]
	if p.bindings[name] = b; b == nil {
		delete(p.bindings, name)
	}
	if old == nil {
		return nil
	}
	gone := slices.DeleteFunc(slices.Clone(old.subjects), func(s rbacv1.Subject) bool {
		return b != nil && b.role == old.role && slices.Contains(b.subjects, s)
	})
	if len(gone) == 0 {
		return nil
	}
	rules, known := p.roles[old.role]
	return &loss{bindings: []*binding{{old.namespace, old.role, gone}}, had: rules, unknown: !known}
}

// widened returns l with the rules that its role has gained since. Roles and
// bindings arrive on separate watches, so l may have been worked out from old rules.
func (p *policy) widened(l loss) *loss {
	l.had = slices.Concat(l.had, p.roles[l.bindings[0].role])
	return &l
}
