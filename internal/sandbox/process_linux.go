package sandbox

import "syscall"

// childAttributes has the kernel kill the child when we die, however we die. Its own process
// group keeps a terminal's Ctrl-C from reaching it before its clients have stopped.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}

// killTarget is the child's whole group, which for the go command includes its compilers.
func killTarget(pid int) int { return -pid }
