/* int8[1, 8] */
#include <stdint.h>
const int8_t op001_t4_output[8] = {
  -100, -61, -100, -47, -100, -19, -100, -5,
};
