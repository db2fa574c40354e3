#include "textflag.h"
#include "go_asm.h"
#include "vector256.h"

#define TERM(i) VFMADD213PS (expConstants_series+32*i)(R8), Y0, Y1

// EXP takes Y0, which is at most 0 or is NaN, as n ln 2 + r. It leaves exp(r) - 1 in Y1 and 2^n in
// Y2, or 0 there if the exponential would be subnormal. R8 has the constants. It overwrites Y0 to Y4.
#define EXP \
	VMOVUPS expConstants_lowest(R8), Y3; VCMPPS $5, Y3, Y0, Y4; VMAXPS Y0, Y3, Y0; \
	VMULPS expConstants_log2e(R8), Y0, Y2; VROUNDPS $0, Y2, Y2; \
	VFNMADD231PS expConstants_ln2High(R8), Y2, Y0; VFNMADD231PS expConstants_ln2Low(R8), Y2, Y0; \
	VMOVUPS expConstants_series(R8), Y1; TERM(1); TERM(2); TERM(3); TERM(4); TERM(5); \
	VMULPS Y0, Y0, Y3; VFMADD213PS Y0, Y3, Y1; \
	VCVTPS2DQ Y2, Y2; VPSLLD $23, Y2, Y2; VPADDD expConstants_one(R8), Y2, Y2; VANDPS Y4, Y2, Y2

// eluF32 is eluGo on whole vectors.
TEXT ·eluF32(SB), NOSPLIT, $0-40
	MOVQ   out+0(FP), DI
	MOVQ   x+8(FP), SI
	MOVQ   grad+16(FP), DX
	MOVQ   vectors+24(FP), CX
	MOVQ   constants+32(FP), R8
	XORL   AX, AX
	VXORPS Y6, Y6, Y6

vector:
	PREFETCHT0  2048(SI)(AX*1)
	VMOVUPS     (SI)(AX*1), Y5
	VMINPS      Y5, Y6, Y0
	EXP
	TESTQ       DX, DX
	JNE         gradient
	VSUBPS      expConstants_one(R8), Y2, Y3
	VFMADD213PS Y3, Y2, Y1
	VCMPPS      $0x1E, Y6, Y5, Y3            // greater
	VBLENDVPS   Y3, Y5, Y1, Y1
	JMP         store

gradient:
	PREFETCHT0  2048(DX)(AX*1)
	VFMADD213PS Y2, Y2, Y1
	VMULPS      (DX)(AX*1), Y1, Y1

store:
	VMOVUPS Y1, (DI)(AX*1)
	ADDQ    $32, AX
	DECQ    CX
	JNE     vector
	VZEROUPPER
	RET

// In the two softmaxes, a receiver has the entries SI to DI. R9 is ptr, R10 places, R11 in, R12 out
// and R13 the rows left. A loop counts the entries in BX, and DX is where an entry's row lies.
#define START \
	MOVQ softmaxArgs_bytes(AX), CX; SET_TAIL; \
	MOVQ softmaxArgs_ptr(AX), R9; MOVQ softmaxArgs_places(AX), R10; MOVQ softmaxArgs_in(AX), R11; \
	MOVQ softmaxArgs_out(AX), R12; MOVQ softmaxArgs_rows(AX), R13; MOVQ (R9), DI

#define NEXT_ROW MOVQ DI, SI; ADDQ $8, R9; MOVQ (R9), DI; CMPQ SI, DI
#define PLACE MOVL (R10)(BX*4), DX; IMULQ softmaxArgs_stride(AX), DX
#define UNTIL_END(loop) INCQ BX; CMPQ BX, DI; JLT loop; MOVQ SI, BX

// The sums are kept as float64, in Y6 and Y7. TOTAL leaves them in Y5.
#define CLEAR_SUMS VXORPD Y6, Y6, Y6; VXORPD Y7, Y7, Y7
#define SUM_Y1 VCVTPS2PD X1, Y2; VADDPD Y2, Y6, Y6; VEXTRACTF128 $1, Y1, X2; VCVTPS2PD X2, Y2; VADDPD Y2, Y7, Y7
#define TOTAL VCVTPD2PSY Y6, X5; VCVTPD2PSY Y7, X6; VINSERTF128 $1, X6, Y5, Y5

// softmaxF32 is softmaxGo. A NaN that the maximum misses still reaches the sum.
TEXT ·softmaxF32(SB), NOSPLIT, $0-16
	MOVQ args+0(FP), AX
	MOVQ constants+8(FP), R8
	START

row:
	NEXT_ROW
	JGE  next
	MOVQ SI, BX
	PLACE
	LOAD_TAIL((R11)(DX*1), Y5)

largest:
	PLACE
	PREFETCHT0 (R12)(DX*1)
	LOAD_TAIL((R11)(DX*1), Y0)
	VMAXPS     Y0, Y5, Y5
	UNTIL_END(largest)
	CLEAR_SUMS

power:
	PLACE
	LOAD_TAIL((R11)(DX*1), Y0)
	VSUBPS      Y5, Y0, Y0
	VXORPS      Y1, Y1, Y1
	VMINPS      Y0, Y1, Y0
	EXP
	VFMADD213PS Y2, Y2, Y1
	STORE_TAIL(Y1, (R12)(DX*1))
	SUM_Y1
	UNTIL_END(power)
	TOTAL

share:
	PLACE
	LOAD_TAIL((R12)(DX*1), Y0)
	VDIVPS Y5, Y0, Y0
	STORE_TAIL(Y0, (R12)(DX*1))
	UNTIL_END(share)

next:
	DECQ R13
	JNE  row
	VZEROUPPER
	RET

// softmaxGradientF32 is softmaxGradientGo.
TEXT ·softmaxGradientF32(SB), NOSPLIT, $0-8
	MOVQ args+0(FP), AX
	MOVQ softmaxArgs_grad(AX), R8
	START

row:
	NEXT_ROW
	JGE  next
	MOVQ SI, BX
	CLEAR_SUMS

term:
	PLACE
	PREFETCHT0 (R12)(DX*1)
	LOAD_TAIL((R11)(DX*1), Y0)
	LOAD_TAIL((R8)(DX*1), Y1)
	VMULPS     Y0, Y1, Y1
	SUM_Y1
	UNTIL_END(term)
	TOTAL

result:
	PLACE
	LOAD_TAIL((R11)(DX*1), Y0)
	LOAD_TAIL((R8)(DX*1), Y1)
	VSUBPS Y5, Y1, Y1
	VMULPS Y0, Y1, Y1
	STORE_TAIL(Y1, (R12)(DX*1))
	UNTIL_END(result)

next:
	DECQ R13
	JNE  row
	VZEROUPPER
	RET
