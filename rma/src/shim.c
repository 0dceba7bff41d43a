/* What mpi.h defines as macros or per-library enums, as symbols that Rust can name, and the hooks at
 * MPI's start and end. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>

const MPI_Datatype SHAREDFP_BYTE = MPI_BYTE;
const MPI_Op SHAREDFP_REPLACE = MPI_REPLACE;
const MPI_Op SHAREDFP_NO_OP = MPI_NO_OP;
const int SHAREDFP_LOCK_EXCLUSIVE = MPI_LOCK_EXCLUSIVE;
const int SHAREDFP_MODE_NOCHECK = MPI_MODE_NOCHECK;
const int SHAREDFP_MODE_NOPRECEDE = MPI_MODE_NOPRECEDE;
const int SHAREDFP_MODE_NOSUCCEED = MPI_MODE_NOSUCCEED;
const int SHAREDFP_LOCK_SHARED = MPI_LOCK_SHARED;
const int SHAREDFP_MAX_OBJECT_NAME = MPI_MAX_OBJECT_NAME;
const int SHAREDFP_MAX_ERROR_STRING = MPI_MAX_ERROR_STRING;
const MPI_Info SHAREDFP_INFO_NULL = MPI_INFO_NULL;
const int SHAREDFP_MODE_READ = MPI_MODE_RDONLY;
const int SHAREDFP_MODE_CREATE = MPI_MODE_WRONLY | MPI_MODE_CREATE;
const int SHAREDFP_ORDER_C = MPI_ORDER_C;
const int SHAREDFP_ORDER_FORTRAN = MPI_ORDER_FORTRAN;

typedef int init_thread(int *, char ***, int, int *);
int sharedfp_starting_mpi(init_thread *init, int *argc, char ***argv, int required, int *provided);

/* Shows threads.rs which threads are MPI's, through the profiling interface. A tool that is preloaded
 * comes next, and one that is linked into the program takes this one's place. */
__attribute__((weak)) int MPI_Init_thread(int *argc, char ***argv, int required, int *provided) {
  init_thread *next = (init_thread *)dlsym(RTLD_NEXT, "MPI_Init_thread");
  return sharedfp_starting_mpi(next ? next : PMPI_Init_thread, argc, argv, required, provided);
}

static void (*finalize_hook)(int has_begun);

/* MPICH takes no locks once its own has begun, so our threads must have left MPI before. */
__attribute__((weak)) int MPI_Finalize(void) {
  int (*next)(void) = (int (*)(void))dlsym(RTLD_NEXT, "MPI_Finalize");
  if (finalize_hook) finalize_hook(0);
  return next ? next() : PMPI_Finalize();
}

static int run_finalize_hook(MPI_Comm comm, int key, void *value, void *state) {
  (void)comm, (void)key, (void)value, (void)state;
  finalize_hook(1);
  return MPI_SUCCESS;
}

/* MPI_Finalize deletes the attributes of MPI_COMM_SELF before it does anything else. */
int sharedfp_at_finalize(void (*hook)(int)) {
  int key;
  int code = MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, run_finalize_hook, &key, 0);
  if (code != MPI_SUCCESS) return code;
  finalize_hook = hook;
  code = MPI_Comm_set_attr(MPI_COMM_SELF, key, 0);
  return code != MPI_SUCCESS ? code : MPI_Comm_free_keyval(&key);
}

int sharedfp_create_key(MPI_Comm_delete_attr_function *on_delete, int *key) {
  return MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, key, 0);
}
