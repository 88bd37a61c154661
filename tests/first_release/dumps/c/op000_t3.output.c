/* int8[1, 2, 2, 2] */
#include <stdint.h>
const int8_t op000_t3_output[8] = {
  -100, -61, -100, -47, -100, -19, -100, -5,
};
