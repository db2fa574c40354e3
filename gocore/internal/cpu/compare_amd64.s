#include "textflag.h"

// sameWidened256 is sameIndices for a whole number of eights, of which there is at least one.
TEXT ·sameWidened256(SB), NOSPLIT, $0-25
	MOVQ  given+0(FP), SI
	MOVQ  kept+8(FP), DI
	MOVQ  eights+16(FP), CX
	VPXOR Y0, Y0, Y0

eight:
	VPMOVSXDQ (DI), Y1
	VPMOVSXDQ 16(DI), Y2
	VPXOR     (SI), Y1, Y1
	VPXOR     32(SI), Y2, Y2
	VPOR      Y1, Y2, Y2
	VPOR      Y2, Y0, Y0
	ADDQ      $64, SI
	ADDQ      $32, DI
	DECQ      CX
	JNE       eight
	VPTEST    Y0, Y0
	SETEQ     ret+24(FP)
	VZEROUPPER
	RET
