// Package kernels holds the CUDA sources, and the PTX that `make ptx` builds from them.
package kernels

import _ "embed" // for PTX

// PTX is the module that the driver compiles for each device.
//
//go:embed rhgnn.ptx
var PTX string
