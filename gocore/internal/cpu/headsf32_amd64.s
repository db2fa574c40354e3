#include "textflag.h"
#include "go_asm.h"
#include "f32.h"
#include "vector256.h"

#define TIMES VMULPS
#define MOVE_ONE VMOVSS
#define MULADD_ONE VFMADD231SS

// FOLD4 stores the sums of the lanes of Y0 to Y3.
#define FOLD4(to) \
	VHADDPS Y1, Y0, Y0; VHADDPS Y3, Y2, Y2; VHADDPS Y2, Y0, Y0; \
	VEXTRACTF128 $1, Y0, X1; VADDPS X1, X0, X0; VMOVUPS X0, to

TEXT ·headSumF32(SB), NOSPLIT, $0-8
#include "headsum.h"

TEXT ·headDotsF32(SB), NOSPLIT, $0-8
#include "headdots.h"

TEXT ·pairSumF32(SB), NOSPLIT, $0-8
#include "pairsum.h"

TEXT ·raiseF32(SB), NOSPLIT, $0-33
#include "raise.h"

TEXT ·equalF32(SB), NOSPLIT, $0-40
#include "equal.h"
