/* int8[2, 2, 1, 2] */
#include <stdint.h>
const int8_t op000_t3_weights[8] = {
  -100, -69, -38, -7, 24, 55, 86, 117,
};
