package cpu

import "math"

// Softmax normalises each column of scores within each receiver. The matrices have a row for each
// incidence, and a column for each head.
func Softmax[T Float](m Machine, h Hop, scores, out Matrix[T]) {
	softmax := exponentialKernelsOf[T](m.ISA).softmax
	eachRows(m, h.CSR, 8*len(scores.Data), func(lo, hi int) { softmax(h, lo, hi, scores, out) })
}

// SoftmaxGradient takes the gradient of a Softmax's shares back to its scores.
func SoftmaxGradient[T Float](m Machine, h Hop, shares, grad, out Matrix[T]) {
	gradient := exponentialKernelsOf[T](m.ISA).softmaxGradient
	eachRows(m, h.CSR, 4*len(shares.Data), func(lo, hi int) { gradient(h, lo, hi, shares, grad, out) })
}

func softmaxGo[T Float](h Hop, lo, hi int, scores, out Matrix[T]) {
	for r := lo; r < hi; r++ {
		for c, places := 0, h.placesOf(r); c < out.Cols; c++ {
			largest, total := T(math.Inf(-1)), 0.0
			for _, place := range places {
				largest = max(largest, scores.Data[int(place)*out.Cols+c])
			}
			for _, place := range places {
				i := int(place)*out.Cols + c
				power := math.Exp(float64(scores.Data[i] - largest))
				out.Data[i], total = T(power), total+power
			}
			for _, place := range places {
				out.Data[int(place)*out.Cols+c] /= T(total)
			}
		}
	}
}

func softmaxGradientGo[T Float](h Hop, lo, hi int, shares, grad, out Matrix[T]) {
	for r := lo; r < hi; r++ {
		for c, places := 0, h.placesOf(r); c < out.Cols; c++ {
			total := 0.0
			for _, place := range places {
				i := int(place)*out.Cols + c
				total += float64(shares.Data[i] * grad.Data[i])
			}
			for _, place := range places {
				i := int(place)*out.Cols + c
				out.Data[i] = shares.Data[i] * (grad.Data[i] - T(total))
			}
		}
	}
}

// Attention scores an incidence as
//
//	clamp(dropout(leakyReLU(vertex score + hyperedge score)), Low, High)
type Attention struct {
	Slope, Low, High float64
	Dropout
}

// PairScores scores each incidence and head. slopes gets each score's derivative in the sum that it
// starts from. Dropout treats all the scores as one row.
func PairScores[T Float](m Machine, h Hop, a Attention, receivers, senders, scores, slopes Matrix[T]) {
	heads := scores.Cols
	eachEntries(m, h, 4*len(scores.Data), func(lo int, owners []int32) {
		for i, r := range owners {
			sums := scores.Data[int(h.Places[lo+i])*heads:][:heads]
			own, other := receivers.Data[int(r)*heads:][:heads], senders.Data[int(h.Idx[lo+i])*heads:][:heads]
			for c := range sums {
				sums[c] = own[c] + other[c]
			}
		}
	})
	m.For(8*len(scores.Data)).Ranges(len(scores.Data), 8*entriesPerTask, func(_, lo, hi int) {
		activateScores(a, lo, scores.Data[lo:hi], slopes.Data[lo:hi])
	})
}

// activateScores turns sums into scores in place. It multiplies by 0 or 1, as a branch on a
// score's sign or on a draw would be mispredicted half the time.
func activateScores[T Float](a Attention, first int, scores, slopes []T) {
	ifPositive, otherwise := T(a.Scale()), T(a.Scale())*T(a.Slope)
	slopes = slopes[:len(scores)]
	for i, score := range scores {
		negative := 0
		if score <= 0 {
			negative = 1
		}
		slope := T(negative)*otherwise + T(1-negative)*ifPositive
		scores[i], slopes[i] = score*slope, slope
	}
	if threshold := a.Threshold(); threshold > 0 {
		start, salt := a.keys(0)
		for i := range scores {
			kept := 0
			if draw(start+uint32(first+i)*drawStep, salt) >= threshold {
				kept = 1
			}
			scores[i], slopes[i] = scores[i]*T(kept), slopes[i]*T(kept)
		}
	}
	low, high := T(a.Low), T(a.High)
	for i, score := range scores {
		clamped, inside := min(max(score, low), high), 0
		if clamped == score {
			inside = 1
		}
		scores[i], slopes[i] = clamped, slopes[i]*T(inside)
	}
}
