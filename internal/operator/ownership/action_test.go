package ownership

import "testing"

func TestOutcomeIsWhatTheServerWouldStore(t *testing.T) {
	for _, tc := range []struct {
		before    string
		action    Action
		after     string
		removable bool
	}{
		{"a b", Action{Verb: Delete, Policy: background}, "a b terminating", true},
		{"a +other", Action{Verb: Delete, Policy: background}, "a terminating +other", false},
		{"a", Action{Verb: Delete, Policy: foreground}, "a terminating +foregroundDeletion", false},
		{"a", Action{Verb: Delete, Policy: orphan}, "a terminating +orphan", false},
		// The policy of a delete replaces the one that a finalizer asked for.
		{"a +orphan", Action{Verb: Delete, Policy: background}, "a terminating", true},
		{"a +foregroundDeletion +other", Action{Verb: Delete, Policy: orphan}, "a terminating +other +orphan", false},
		{"a b c", Action{Verb: Detach, Owners: object("a c").Owners}, "a c", false},
		{"a b!", Action{Verb: Unblock, Owners: object("a b").Owners}, "a b", false},
		{"a orphaning", Action{Verb: Release}, "a terminating", true},
		{"a orphaning +other", Action{Verb: Release, Finalizers: []string{"other"}}, "a terminating +other", false},
	} {
		o := object(tc.before)
		after, removable := tc.action.Outcome(o)
		if describe(after) != tc.after || removable != tc.removable {
			t.Errorf("%s on %q gives %q and removable=%t, want %q and %t",
				describeAction(&tc.action), tc.before, describe(after), removable, tc.after, tc.removable)
		}
		if !o.SameOwnership(object(tc.before)) {
			t.Errorf("%s modified %q, which an informer may share", describeAction(&tc.action), tc.before)
		}
	}
}
