/* Two uses of HDF5 in which one rank overwrites another's bytes, with only a barrier between them. */
#include "cases.h"

#include <hdf5.h>

#define VALID(call) valid(call, #call, __func__, __LINE__)

static hid_t valid(hid_t result, const char *what, const char *where, int line) {
    equal(result >= 0, 1, what, where, line);
    return result;
}

static hid_t parallel(void) {
    hid_t access = H5Pcreate(H5P_FILE_ACCESS);
    VALID(H5Pset_fapl_mpio(access, MPI_COMM_WORLD, MPI_INFO_NULL));
    return access;
}

/* HDF5 fills a dataset of 8 ints, and each rank then writes its 4 independently. */
static void fill_values(void) {
    for (int round = 0; round < 20; round++) {
        hsize_t all = 8, own = 4, start = 4 * rank;
        int values[8], fill = -1;
        for (int i = 0; i < 4; i++) values[i] = start + i;
        hid_t file = VALID(H5Fcreate("filled.h5", H5F_ACC_TRUNC, H5P_DEFAULT, parallel()));
        hid_t layout = H5Pcreate(H5P_DATASET_CREATE), space = H5Screate_simple(1, &all, NULL);
        VALID(H5Pset_fill_value(layout, H5T_NATIVE_INT, &fill));
        hid_t set = VALID(H5Dcreate2(file, "ints", H5T_NATIVE_INT, space, H5P_DEFAULT, layout, H5P_DEFAULT));
        VALID(H5Sselect_hyperslab(space, H5S_SELECT_SET, &start, NULL, &own, NULL));
        VALID(H5Dwrite(set, H5T_NATIVE_INT, H5Screate_simple(1, &own, NULL), space, H5P_DEFAULT, values));
        VALID(H5Dclose(set));
        VALID(H5Fclose(file));

        file = VALID(H5Fopen("filled.h5", H5F_ACC_RDONLY, parallel()));
        set = VALID(H5Dopen2(file, "ints", H5P_DEFAULT));
        VALID(H5Dread(set, H5T_NATIVE_INT, H5S_ALL, H5S_ALL, H5P_DEFAULT, values));
        for (int i = 0; i < 8; i++) EQUAL(values[i], i);
        VALID(H5Dclose(set));
        VALID(H5Fclose(file));
    }
}

/* So many fill the metadata cache, whose entries the ranks take turns to write. */
static void many_groups(void) {
    for (int is_new = 1; is_new >= 0; is_new--) {
        hid_t file = VALID(is_new ? H5Fcreate("groups.h5", H5F_ACC_TRUNC, H5P_DEFAULT, parallel())
                                  : H5Fopen("groups.h5", H5F_ACC_RDONLY, parallel()));
        for (int index = 0; index < 6000; index++) {
            char name[16];
            sprintf(name, "group%d", index);
            VALID(H5Gclose(VALID(is_new ? H5Gcreate2(file, name, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT)
                                        : H5Gopen2(file, name, H5P_DEFAULT))));
        }
        VALID(H5Fclose(file));
    }
}

MAIN(CASE(fill_values), CASE(many_groups))
