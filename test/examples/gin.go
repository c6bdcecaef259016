package main

import (
	"context"
	"net/http"

	"github.com/gin-gonic/gin"
)

func serveGin(ctx context.Context, s *shop) error {
	gin.SetMode(gin.ReleaseMode)
	router := gin.New()
	router.POST("/v1/charges", func(c *gin.Context) {
		var req chargeRequest
		if err := c.ShouldBindJSON(&req); err != nil {
			c.String(http.StatusBadRequest, "the body must be JSON")
			return
		}
		s.effects.Serve(c.Writer, c.Request, s.charge(req.Amount))
	})
	handler, err := s.protect(router)
	if err != nil {
		return err
	}
	return serve(ctx, s.listen, handler)
}
