#include "pullback/engine/internal/record.h"
