#include "pullback/allocator/storage.h"
