// Debian builds Prometheus without its OTLP endpoint. This puts one back in front of it: each request goes through
// Prometheus's own translator, with the endpoint's settings, and on to the server as a remote write.
//
// Usage: otlp-receiver HOST:PORT REMOTE_WRITE_URL
package main

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"

	"github.com/golang/snappy"
	"github.com/prometheus/prometheus/prompb"
	"github.com/prometheus/prometheus/storage/remote/otlptranslator/prometheusremotewrite"
	"go.opentelemetry.io/collector/pdata/pmetric"
)

func translate(request *http.Request) (encoded []byte, err error) {
	body := request.Body
	if request.Header.Get("Content-Encoding") == "gzip" {
		if body, err = gzip.NewReader(body); err != nil {
			return nil, err
		}
	}
	raw, err := io.ReadAll(body)
	if err != nil {
		return nil, err
	}
	metrics, err := new(pmetric.ProtoUnmarshaler).UnmarshalMetrics(raw)
	if err != nil {
		return nil, err
	}
	converter := prometheusremotewrite.NewPrometheusConverter()
	if err := converter.FromMetrics(metrics, prometheusremotewrite.Settings{AddMetricSuffixes: true}); err != nil {
		return nil, err
	}
	return (&prompb.WriteRequest{Timeseries: converter.TimeSeries()}).Marshal()
}

func forward(request *http.Request, url string) error {
	encoded, err := translate(request)
	if err != nil {
		return err
	}
	reply, err := http.Post(url, "application/x-protobuf", bytes.NewReader(snappy.Encode(nil, encoded)))
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	if reason, _ := io.ReadAll(reply.Body); reply.StatusCode >= 300 {
		return fmt.Errorf("%s: %s", reply.Status, reason)
	}
	return nil
}

func main() {
	http.HandleFunc("/v1/metrics", func(writer http.ResponseWriter, request *http.Request) {
		if err := forward(request, os.Args[2]); err != nil {
			log.Print(err)
			http.Error(writer, err.Error(), http.StatusBadRequest)
		}
	})
	log.Fatal(http.ListenAndServe(os.Args[1], nil))
}
