/* int8[1, 3, 3, 1] */
#include <stdint.h>
const int8_t input_0[9] = {
  -120, -91, -62, -33, -4, 25, 54, 83, 112,
};
