//go:build !linux

package sandbox

import "syscall"

// childAttributes leaves the child in our process group. There is no parent-death signal here,
// and this way Ctrl-C still ends it when we have no chance to.
func childAttributes() *syscall.SysProcAttr { return nil }

func killTarget(pid int) int { return pid }
