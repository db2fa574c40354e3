// The instructions that depend on the precision: float32.

#define SIZE 4
#define BROADCAST VBROADCASTSS
#define MULADD VFMADD231PS
#define ADD VADDPS
#define COMPARE VCMPPS
#define SIGNS VMOVMSKPS

// STORE_TOTAL stores the sum of X0's lanes.
#define STORE_TOTAL(to) VHADDPS X0, X0, X0; VHADDPS X0, X0, X0; VMOVSS X0, to
