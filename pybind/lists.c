// Reads a Python list of lists of ints, several times faster than Python can.
//
// The caller holds the GIL and passes the functions of Python's stable ABI, so
// the library links to no Python version. Only exact lists, tuples and ints are
// touched, so no Python code runs that could change them meanwhile.

#include <stdint.h>
#include <sys/types.h>

typedef struct {
	void *type;
	ssize_t (*size)(void *);
	void *(*item)(void *, ssize_t);
} sequence;

typedef struct {
	sequence list, tuple;
	void *int_type;
	long long (*as_integer)(void *, int *overflow);
	size_t type_offset; // of PyObject.ob_type
} python;

static void *type_of(const python *py, void *object) {
	return *(void **)((char *)object + py->type_offset);
}

static const sequence *as_sequence(const python *py, void *object) {
	void *type = type_of(py, object);
	return type == py->list.type ? &py->list : type == py->tuple.type ? &py->tuple : 0;
}

// rh_read_lists fills indptr if indices is NULL, and otherwise indices. It
// returns 0 for anything but `count` rows of 32-bit ints that agree with indptr.
int rh_read_lists(const python *py, void *rows, int64_t count, int64_t *indptr, int32_t *indices) {
	const sequence *outer = as_sequence(py, rows);
	if (!outer || outer->size(rows) != count) return 0;
	for (int64_t r = 0; r < count; r++) {
		void *row = outer->item(rows, r);
		const sequence *inner = as_sequence(py, row);
		if (!inner) return 0;
		ssize_t size = inner->size(row);
		if (!indices) {
			indptr[r + 1] = indptr[r] + size;
			continue;
		}
		if (indptr[r + 1] - indptr[r] != size) return 0;
		for (ssize_t k = 0; k < size; k++) {
			void *member = inner->item(row, k);
			if (type_of(py, member) != py->int_type) return 0;
			int overflow;
			long long id = py->as_integer(member, &overflow);
			if (overflow || id != (int32_t)id) return 0;
			*indices++ = (int32_t)id;
		}
	}
	return 1;
}
