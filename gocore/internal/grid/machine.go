// Package grid is the performance model of 3D parallel training. It predicts the time,
// traffic and memory of a training step on every grid of a world size.
package grid

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"gonum.org/v1/gonum/mat"
)

// Terms is an amount of each kind of work. As a machine, it is the seconds that a
// unit of each takes.
type Terms struct {
	// Calls counts the kernels started.
	Calls float64 `json:"call"`
	// Incidences counts the rows that sparse products read. Their cost does not shrink
	// with the width, which is what makes thin shards slow.
	Incidences float64 `json:"incidence"`
	// Gathered is the bytes in those rows.
	Gathered float64 `json:"gathered_byte"`
	// Written is the bytes of results that go to memory.
	Written float64 `json:"written_byte"`
	// Products counts the multiply-adds of dense products.
	Products float64 `json:"multiply_add"`
	// The messages and bytes sent inside a host, and to other hosts.
	NearMessages float64 `json:"near_message"`
	NearBytes    float64 `json:"near_byte"`
	FarMessages  float64 `json:"far_message"`
	FarBytes     float64 `json:"far_byte"`
}

// BuiltIn is the constants of a machine that has not been calibrated, by torch's name for its device.
func BuiltIn(device string) Terms {
	if device == "cpu" {
		// One core to a rank and gloo, calibrated on an AMD EPYC. Between hosts, a nominal
		// 10 Gb/s link is added.
		return Terms{
			Calls: 5.7e-6, Incidences: 1.4e-9, Gathered: 1.2e-11, Written: 3e-11, Products: 3.3e-11,
			NearMessages: 2.7e-4, NearBytes: 8.2e-10, FarMessages: 4e-4, FarBytes: 1.6e-9,
		}
	}
	// Nominal, not measured: 1 TB/s of memory, 15 TFLOP/s, 100 GB/s in a host and 25 GB/s beyond.
	return Terms{
		Calls: 1.5e-5, Incidences: 2e-11, Gathered: 1e-12, Written: 2e-12, Products: 1.3e-13,
		NearMessages: 5e-6, NearBytes: 1e-11, FarMessages: 1e-5, FarBytes: 4e-11,
	}
}

func (t *Terms) fields() []*float64 {
	return []*float64{
		&t.Calls, &t.Incidences, &t.Gathered, &t.Written, &t.Products,
		&t.NearMessages, &t.NearBytes, &t.FarMessages, &t.FarBytes,
	}
}

// Seconds is how long the work takes on a machine.
func (t Terms) Seconds(machine Terms) float64 {
	seconds, prices := 0.0, machine.fields()
	for i, amount := range t.fields() {
		seconds += *amount * *prices[i]
	}
	return seconds
}

// Sample is some work that was timed.
type Sample struct {
	Work    Terms   `json:"work"`
	Seconds float64 `json:"seconds"`
}

// Fit returns the machine, with no negative constant, that has the least squared
// relative error on the samples. Kinds of work that no sample has keep prior's constants.
func Fit(samples []Sample, prior Terms) (Terms, error) {
	constants := prior.fields()
	table := make([][]float64, len(constants))
	for _, s := range samples {
		if !(s.Seconds > 0) {
			return prior, fmt.Errorf("a sample took %g seconds", s.Seconds)
		}
		for i, amount := range s.Work.fields() {
			table[i] = append(table[i], *amount/s.Seconds)
		}
	}
	var free []int
	for i, column := range table {
		if len(column) > 0 && slices.Max(column) > 0 {
			free, *constants[i] = append(free, i), 0
		}
	}
	if len(free) == 0 || len(free) > len(samples) {
		return prior, errors.New("there are too few samples to fit a machine")
	}
	// The best fit is the plain one on some subset of the constants, and there are few.
	ones := mat.NewVecDense(len(samples), slices.Repeat([]float64{1}, len(samples)))
	least := math.Inf(1)
	for subset := 1; subset < 1<<len(free); subset++ {
		var chosen []int
		var scaled []float64
		for bit, i := range free {
			if subset>>bit&1 == 1 {
				chosen = append(chosen, i)
				largest := slices.Max(table[i])
				for _, value := range table[i] {
					scaled = append(scaled, value/largest)
				}
			}
		}
		var x, errs mat.VecDense
		a := mat.DenseCopyOf(mat.NewDense(len(chosen), len(samples), scaled).T())
		if x.SolveVec(a, ones) != nil || mat.Min(&x) < 0 {
			continue
		}
		errs.MulVec(a, &x)
		if errs.SubVec(&errs, ones); errs.Norm(2) < least {
			least = errs.Norm(2)
			for _, i := range free {
				*constants[i] = 0
			}
			for j, i := range chosen {
				*constants[i] = x.AtVec(j) / slices.Max(table[i])
			}
		}
	}
	return prior, nil
}
