package embedded

import (
	"testing"

	"github.com/idem/idem/store/storetest/leaktest"
)

func TestMain(m *testing.M) { leaktest.Main(m) }
