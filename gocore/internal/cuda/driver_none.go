//go:build !cgo

package cuda

import (
	"fmt"
	"unsafe"
)

var errNoCgo = fmt.Errorf("%w while loading: this build has no cgo", ErrDriver)

type driver struct{}

func (*driver) open(string, int, string) (int, int, error)                 { return 0, 0, errNoCgo }
func (*driver) find(string) (uintptr, error)                               { return 0, errNoCgo }
func (*driver) launch(uintptr, uintptr, [3]int, int, unsafe.Pointer) error { return errNoCgo }
func (*driver) pin(Address, int, bool) error                               { return errNoCgo }
func (*driver) unpin(Address) error                                        { return errNoCgo }
